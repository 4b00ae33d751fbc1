"""Covering a set of rows with a few of them."""

from skvalue.selection.k_center import KCenterSubsampler

__all__ = ["KCenterSubsampler"]

"""Data valuation using reinforcement learning."""

from skvalue.dvrl.weighter import DVRLWeighter

__all__ = ["DVRLWeighter"]

"""The label auditor, which every valuator consults."""

from skvalue.audit.auditor import LabelAuditor

__all__ = ["LabelAuditor"]

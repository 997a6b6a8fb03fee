"""The one gate that content passes on its way out."""

from harnesslog.redaction.names import secret_values
from harnesslog.redaction.redactor import Redactor

__all__ = ["Redactor", "secret_values"]

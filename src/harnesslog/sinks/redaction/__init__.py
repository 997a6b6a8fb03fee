"""The one gate that content passes on its way out."""

from harnesslog.sinks.redaction.gate import Gate
from harnesslog.sinks.redaction.names import secret_values

__all__ = ["Gate", "secret_values"]

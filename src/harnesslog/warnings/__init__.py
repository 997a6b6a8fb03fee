"""Small detectors over neutral events. They know no harness."""

from harnesslog.record.findings import Finding
from harnesslog.warnings.detector import watches
from harnesslog.warnings.view import Detector, RunView

__all__ = ["Detector", "Finding", "RunView", "watches"]

"""Small detectors over neutral events. They know no harness."""

from harnesslog.record.findings import Finding
from harnesslog.warnings.detector import Detector, watches

__all__ = ["Detector", "Finding", "watches"]

"""Small detectors over neutral events. They know no harness."""

from harnesslog.warnings.detector import Detector, Finding, watches

__all__ = ["Detector", "Finding", "watches"]

"""Drives frames through normalizers and detectors to the sinks: live on a worker, or directly for import."""

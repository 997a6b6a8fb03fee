"""Drives frames through normalizers and detectors to the sinks. `core.Runtime` owns it all."""

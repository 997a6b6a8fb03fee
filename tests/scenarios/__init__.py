"""Scenarios on the real SDKs and binaries: a script, a program, and the runs that should be recorded."""

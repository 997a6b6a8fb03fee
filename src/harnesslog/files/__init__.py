"""Scans a working folder, finds what changed between two scans, and reads attachments. Nothing here writes a file."""

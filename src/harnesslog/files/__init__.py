"""Pictures of a working folder, what changed between two of them, and attachments. Nothing here writes a file."""

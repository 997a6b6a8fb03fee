"""The commands that read the store, one module each, and what all commands share."""

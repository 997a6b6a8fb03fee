"""Lets an agent read the store."""

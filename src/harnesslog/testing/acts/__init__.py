"""Describes what an agent did in terms that mean the same on every harness, and makes assertions on that."""

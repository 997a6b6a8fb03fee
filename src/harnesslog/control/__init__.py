"""Opt-in steering of live runs."""

"""Taps the Codex SDK and follows its rollout files."""

"""Codex: its app-server wire, its rollout files and the stream of `codex exec --json`."""

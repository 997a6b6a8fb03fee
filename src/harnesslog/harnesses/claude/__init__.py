"""The Claude Agent SDK, and the files that Claude Code writes."""

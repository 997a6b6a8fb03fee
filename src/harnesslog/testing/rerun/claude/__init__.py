"""Replays with real tools on Claude Code."""

from harnesslog.testing.rerun.claude.adapter import ADAPTER
from harnesslog.testing.rerun.claude.sealing import install

__all__ = ["ADAPTER", "install"]

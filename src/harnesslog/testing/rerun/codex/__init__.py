"""Replays with real tools on Codex."""

from harnesslog.testing.rerun.codex.adapter import ADAPTER
from harnesslog.testing.rerun.codex.sealing import install

__all__ = ["ADAPTER", "install"]

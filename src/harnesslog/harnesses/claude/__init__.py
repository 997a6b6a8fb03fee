"""The Claude Agent SDK, and the files that Claude Code writes."""

from harnesslog.harnesses.descriptor import Cassettes, Command, Controls, Fork, Harness

HARNESS = Harness(
    name="claude",
    sdk="claude-agent-sdk",
    label="Claude",
    sdk_module="claude_agent_sdk",
    distribution="claude-agent-sdk",
    tap="harnesslog.harnesses.claude.tap",
    normalizer="harnesslog.normalize.claude.live:ClaudeLive",
    history="harnesslog.harnesses.claude.history:ClaudeCodeHistory",
    command=Command(("claude", "claude-code"), "harnesslog.harnesses.claude.command:ClaudeCommand"),
    control=Controls(
        "harnesslog.harnesses.claude.control",
        reports_cost=True,
        interruptible=True,
        fork=Fork("harnesslog.harnesses.claude.calls:fork", point="native_leaf_id", keeps="cwd"),
        probe="harnesslog.harnesses.claude.calls:probe",
    ),
    cassette=Cassettes("harnesslog.testing.cassette.claude", rerun="harnesslog.testing.rerun.claude"),
    atif_name="claude-code",
    home_folder=".claude",
    timings=("duration_ms(?:: |>)",),
)

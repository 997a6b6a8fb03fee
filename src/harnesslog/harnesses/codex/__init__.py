"""Taps the Codex SDK and follows its rollout files."""

from harnesslog.harnesses.descriptor import Cassettes, Command, Controls, Fork, Harness

HARNESS = Harness(
    name="codex",
    sdk="codex",
    label="Codex",
    sdk_module="openai_codex",
    distribution="openai-codex",
    tap="harnesslog.harnesses.codex.tap",
    normalizer="harnesslog.normalize.codex.live:CodexLive",
    history="harnesslog.harnesses.codex.history:CodexCliHistory",
    command=Command(("codex",), "harnesslog.harnesses.codex.command:CodexCommand"),
    control=Controls(
        "harnesslog.harnesses.codex.control",
        interruptible=True,
        fork=Fork("harnesslog.harnesses.codex.calls:fork", point="native_turn_id", keeps="model"),
        probe="harnesslog.harnesses.codex.calls:probe",
    ),
    cassette=Cassettes(
        "harnesslog.testing.cassette.codex", starts_thread="thread/start", rerun="harnesslog.testing.rerun.codex"
    ),
    home_folder=".codex",
    timings=("Wall time:? ", "Chunk ID: ", '"chunk_id":"', '"wall_time_seconds":'),
)

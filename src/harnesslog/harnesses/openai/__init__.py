"""The `openai` client: its Responses and Chat Completions calls."""

from harnesslog.harnesses.descriptor import Cassettes, Controls, Harness

HARNESS = Harness(
    name="openai",
    sdk="openai",
    label="OpenAI",
    sdk_module="openai",
    distribution="openai",
    tap="harnesslog.harnesses.openai.tap",
    normalizer="harnesslog.normalize.openai.live:OpenAILive",
    default=False,
    control=Controls("harnesslog.harnesses.openai.control"),
    cassette=Cassettes("harnesslog.testing.cassette.openai", key_variable="OPENAI_API_KEY"),
)

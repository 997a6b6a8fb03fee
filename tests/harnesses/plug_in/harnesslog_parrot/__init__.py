"""Teaches harnesslog the harness of `parrot.py`. docs/adding-a-harness.md walks through this package."""

from harnesslog.harnesses.descriptor import Command, Harness

HARNESS = Harness(
    name="parrot",
    sdk="parrot-sdk",
    label="Parrot",
    sdk_module="parrot",
    distribution="parrot",
    tap="harnesslog_parrot.tap",
    normalizer="harnesslog_parrot.turns:Turns",
    history="harnesslog_parrot.history:ParrotHistory",
    command=Command(("parrot",), "harnesslog_parrot.command:ParrotCommand"),
)

"""Reads `--ignore-warning` and `--threshold`."""

import typer

from harnesslog.warnings.thresholds import WarningSettings, warning_settings, warning_types


def read_warning_options(ignored: list[str] | None, thresholds: list[str] | None) -> WarningSettings:
    try:
        types = warning_types("--ignore-warning", ignored or (), has_own_types=False)
        return warning_settings(dict(map(_threshold, thresholds or ())), types)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def _threshold(given: str) -> tuple[str, float]:
    name, _, value = given.partition("=")
    try:
        return name, int(value) if value.isdecimal() else float(value)
    except ValueError:
        raise ValueError(f"--threshold takes a type and a number, such as tool_loop=8, not {given!r}") from None

"""Checks on runs that say what differed. Each takes one run or several."""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import Any

from harnesslog.analysis.differences import describe
from harnesslog.analysis.stable import stable
from harnesslog.harnesses.registry import HARNESSES
from harnesslog.record import Run
from harnesslog.redaction import Redactor
from harnesslog.testing.acts.failing import listed
from harnesslog.testing.cassette.file import write_atomically
from harnesslog.testing.cassette.places import change_texts, checkout_of, is_particular
from harnesslog.testing.environment import in_ci

_FORMAT = 2
_LATER_WARNINGS = frozenset(
    {"tool_loop", "tool_denied", "hook_failed", "mcp_server_failed", "cache_miss", "context_pressure", "empty_answer"}
)
_UPDATE = "To accept the runs as they are, use update=True, or pytest --update-run-snapshots."


def assert_tools(runs: Run | Iterable[Run], names: Sequence[str]) -> None:
    """Asserts that the runs called exactly these tools, in this order. The calls of subagents count."""
    __tracebackhide__ = True
    if isinstance(names, str):
        raise TypeError(f"names must be a list, such as [{names!r}]")
    called = [tool.name for run in listed(runs) for tool in run.tools]
    if called != list(names):
        found = describe({"tools": list(names)}, {"tools": called})
        raise AssertionError(f"Expected the tools {list(names)} (-), but these were called: {called} (+)\n{found}")


def assert_no_warnings(runs: Run | Iterable[Run], allow: Iterable[str] = (), *, notices: bool = False) -> None:
    """Asserts that the runs have no warnings but the types in `allow`. Notices count only with `notices=True`."""
    __tracebackhide__ = True
    allowed = {allow} if isinstance(allow, str) else set(allow)
    found = [
        f"  run {number}: {warning.type}: {warning.message} {' '.join(map(repr, warning.evidence[:1]))[:300]}".rstrip()
        for number, run in enumerate(listed(runs), 1)
        for warning in run.warnings
        if warning.type not in allowed and (notices or warning.severity != "notice")
    ]
    if found:
        raise AssertionError("\n".join(["Expected no warnings, but:", *found]))


def assert_tokens_at_most(runs: Run | Iterable[Run], limit: int) -> None:
    """Asserts that input, including cached input, and output add up to at most `limit`. Inexact counts fail."""
    __tracebackhide__ = True
    spent_in = spent_out = 0
    for number, run in enumerate(listed(runs), 1):
        metrics = run.metrics
        if metrics.input_tokens is None or metrics.output_tokens is None or not metrics.complete:
            raise AssertionError(
                f"Expected at most {limit:,} tokens, but the counts of run {number} ({run.status}) are not known in "
                f"full: input {metrics.input_tokens}, output {metrics.output_tokens}, complete {metrics.complete}."
            )
        spent_in, spent_out = spent_in + metrics.input_tokens, spent_out + metrics.output_tokens
    if not (spent := spent_in + spent_out) <= limit:
        raise AssertionError(
            f"Expected at most {limit:,} tokens, but {spent:,} were spent: {spent_in:,} in and {spent_out:,} out."
        )


def assert_snapshot(runs: Run | Iterable[Run], path: str | os.PathLike[str], *, update: bool = False) -> None:
    """Asserts that the runs equal the snapshot in the file, apart from times, ids, versions and folders.

    If the file is missing, it is written, unless the environment variable CI is set.
    """
    __tracebackhide__ = True
    path = Path(path)
    home = os.path.expanduser("~")
    folders = {"<venv>": sys.prefix, "<project>": checkout_of(path), "<home>": home}
    named = {name: folder for name, folder in folders.items() if folder and is_particular(folder)}
    # The names of Codex's agents begin with /root too, so only known folders under it are replaced.
    if named.get("<home>") == "/root":
        del named["<home>"]
        own = [harness.home_folder for harness in HARNESSES.values() if harness.home_folder]
        named |= {f"<home>/{name}": f"{home}/{name}" for name in (*own, ".cache", ".config", ".local")}
    found: dict[str, Any] = {"format": _FORMAT, "runs": [stable(run, named) for run in listed(runs)]}
    if update or not (path.exists() or in_ci()):
        write_atomically(path, json.dumps(found, indent=1, ensure_ascii=False) + "\n")
        return
    try:
        expected = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise AssertionError(f"The snapshot {path} does not exist, and CI is set. Commit it.") from None
    except ValueError as error:
        raise AssertionError(f"The snapshot {path} is not valid JSON: {error}. {_UPDATE}") from None

    if isinstance(expected, dict) and "format" not in expected:
        found = {"runs": [_in_format_1(run) for run in found["runs"]]}
        with suppress(LookupError, TypeError, AttributeError):  # a damaged file is described below
            for run in expected["runs"]:
                run.get("warnings", []).sort(key=itemgetter("type"))
                for warning in run.get("warnings", ()):
                    del warning["message"]

    def spelled_out(text: str) -> str:
        """Expands the placeholders, since the machine that wrote the file may have used one that this one does not."""
        return re.sub("|".join(folders), lambda name: folders[name[0]] or name[0], text)

    expected, found = change_texts(expected, spelled_out), change_texts(found, spelled_out)
    # The file may have been written under rules that masked less.
    if found not in (expected, Redactor().value(expected)) and (differences := describe(expected, found, limit=20)):
        raise AssertionError(f"The runs (+) differ from the snapshot {path} (-):\n{differences}\n{_UPDATE}")


def _in_format_1(run: dict[str, Any]) -> dict[str, Any]:
    """Removes the fields that the record has gained or reworded since format 1, so that old snapshots still pass."""
    run["metrics"].pop("incomplete_reasons", None)
    run.pop("hooks", None)
    if warnings := [warning for warning in run.pop("warnings", ()) if warning["type"] not in _LATER_WARNINGS]:
        run["warnings"] = warnings
    for warning in warnings:
        del warning["severity"]
    for call in run.get("model_calls", ()):
        call.pop("requested_model", None)
    return run

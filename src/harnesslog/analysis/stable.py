"""Removes from a run what differs every time, so that two runs, or a run and a snapshot, can be compared."""

import os
import re
import tempfile
from collections.abc import Mapping
from operator import itemgetter
from typing import Any

from harnesslog.harnesses.registry import BUILT_IN, HARNESSES
from harnesslog.record.parts import MAIN_ACTOR
from harnesslog.record.run import PART_KEYS, Run

UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
API_ID = r"\b(?:msg|req|resp|toolu|srvtoolu|call|chatcmpl|fc|rs)[_-](?=[A-Za-z_]*\d)[A-Za-z0-9_]{8,}"
LOOPBACK_PORT = r"(?:(?<=127\.0\.0\.1:)|(?<=localhost:)|(?<=\[::1\]:))\d+"
END_OF_NAME = r"(?![\w-]|\.\w)"

_VOLATILE = frozenset(
    {"run_id", "native_session_id", "native_turn_id", "native_leaf_id", "response_id", "schema_version", "source"}
    | {"trace_id", "parent_span_id", "trace_sampled", "cwd", "started_at", "ended_at", "at", "action"}
    | {"duration", "time_to_first_token", "mutates", "setup", "quota", "scores"}
    | {"cache_write_1h_tokens"}  # the cache's lifetime depends on the account, and older records lack it
)
_OF_THE_HOUR = ("stalled", "quota_low", "folder_shared")  # these warnings say nothing about the program
_LINKS = frozenset({"parent_run_id", "retry_of", "checkpoint_id"})
_SHORTEST_QUOTED_ID = 8  # a shorter id could be an ordinary word of a text
_MOST_SIGNS = 20  # Checking a text for more prefixes of ids than this is slower than just searching it.
# Each row has a quick pattern, the full pattern and its replacement. A text that does not match the quick pattern
# cannot match the full one, so the slower search is skipped.
_CHANGING = [
    (re.compile(r"-[0-9a-f]{4}-"), re.compile(UUID), "<uuid>"),
    (re.compile(r":\d"), re.compile(LOOPBACK_PORT), "<port>"),
    (re.compile(r"[_-]\w{8}"), re.compile(API_ID), "<id>"),
]


def temporary_folders(*roots: str) -> str:
    """A pattern for a folder that `tempfile` or pytest made, here or in one of `roots`."""
    here = tempfile.gettempdir()
    known = sorted({*roots, here, os.path.realpath(here), "/tmp", "/var/tmp"}, key=len, reverse=True)
    pytest = r"(?:[/\\]pytest-of-[^/\\\s]+[/\\]pytest-\d+)?(?:[/\\]popen-gw\d+)?"
    name = r"[/\\][\w+-]+(?:\.[\w+-]+)*"
    # Each root comes before its lookbehind, because `re` can then skip straight to where a root begins.
    starts = "|".join(rf"{root}(?<![\w.-]{root})" for root in map(re.escape, known))
    return rf"(?:{starts}){pytest}{name}(?:[/\\]tmp\w{{8}}\b)*"


def slug(folder: str) -> str:
    """Returns the folder's path as a single name, as a harness may use it to name a folder of its own."""
    return re.sub(r"[^a-zA-Z0-9]", "-", folder)


def stable(run: Run, folders: Mapping[str, str] | None = None) -> dict[str, Any]:
    """Returns the record as JSON without times, versions and empty fields, and with placeholders for ids and folders.

    `folders` maps more placeholders to the folders that they replace.
    """
    record = run.model_dump(mode="json")
    record["metadata"].pop("versions", None)
    # The order of the warnings depends on whether the wire or the transcript was read first, so they are sorted.
    record["warnings"] = sorted(
        (each for each in record["warnings"] if each["type"] not in _OF_THE_HOUR), key=itemgetter("type")
    )
    for artifact in record["artifacts"]:
        del artifact["commit"]  # A commit's hash depends on its time.
    for warning in record["warnings"]:  # advice gets reworded
        del warning["message"]
    record["hooks"].sort(key=lambda hook: (hook["event"], hook["outcome"]))
    if run.session_id == run.native_session_id:
        del record["session_id"]
    names = _Names(run, record, folders or {})
    return {key: "<set>" if key in _LINKS else value for key, value in names.fields(record).items()}


class _Names:
    def __init__(self, run: Run, record: dict[str, Any], folders: Mapping[str, str]) -> None:
        self._ids = {
            key: {part[key]: f"{key.removesuffix('_id')}-{n}" for n, part in enumerate(record[name], 1)}
            for name, key in PART_KEYS.items()
        }
        self._ids["actor_id"][MAIN_ACTOR] = MAIN_ACTOR
        quoted = {**self._ids["task_id"], **self._ids["actor_id"], **self._ids["tool_call_id"]}
        self._quoted = {old: new for old, new in quoted.items() if len(old) >= _SHORTEST_QUOTED_ID}
        self._quoted_starts = {old[:4] for old in self._quoted}  # few, since the ids of one kind begin alike
        self._texts: dict[str, str] = {}
        self._timings = _timings(run)
        self._folders: list[tuple[re.Pattern[str], str]] = []
        if run.cwd and len(run.cwd) > 1:
            self._folders += [(_folder(run.cwd), "<cwd>"), (_folder(slug(run.cwd)), "<cwd>")]
        self._folders += [(_folder(path), name) for name, path in folders.items()]
        self._folders.append((re.compile(temporary_folders()), "<tmp>"))
        if (home := os.path.expanduser("~")) not in ("/", "/root"):  # an agent's name may begin with `/root` too
            self._folders.append((_folder(home), "<home>"))

    def fields(self, model: dict[str, Any]) -> dict[str, Any]:
        kept = {key: value for key, value in model.items() if key not in _VOLATILE and value not in (None, [])}
        return {key: self._field(key, value) for key, value in kept.items()}

    def _field(self, key: str, value: Any) -> Any:
        if key in PART_KEYS or key in ("warnings", "by_model"):
            return [self.fields(part) for part in value]
        if key in ("metrics", "usage", "error") and isinstance(value, dict):
            return self.fields(value)
        if key == "cost":
            return round(value, 9)
        if key == "tool_call_ids":
            return sorted(self._field("tool_call_id", each) for each in value)
        if key == "evidence":  # Its order depends on whether the wire or the transcript was read first.
            return sorted(self._content(value))
        if (ids := self._ids.get(key.removeprefix("parent_"))) is not None:
            return ids.get(value, "<unknown>")
        return self._content(value)

    def _content(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._content(key): self._content(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._content(item) for item in value]
        if not isinstance(value, str):
            return value
        if value not in self._texts:  # a tool's result is in its message too
            self._texts[value] = self._text(value)
        return self._texts[value]

    def _text(self, text: str) -> str:
        for pattern, name in self._folders:
            text = pattern.sub(name, text)
        if len(self._quoted_starts) > _MOST_SIGNS or any(start in text for start in self._quoted_starts):
            text = re.sub(r"[\w-]{8,}", lambda word: self._quoted.get(word[0], word[0]), text)
        for sign, pattern, name in _CHANGING:
            if sign.search(text):
                text = pattern.sub(name, text)
        return self._timings.sub(r"\1<n>", text)


def _timings(run: Run) -> re.Pattern[str]:
    """Returns a pattern for the figures that vary in the output of tools.

    It covers all built-in harnesses, since one may quote another's tools. Of the plug-ins it covers only the run's own,
    so that installing one does not change the snapshots of the others.
    """
    own = HARNESSES.known_as(run.metadata.get("sdk"))
    before = dict.fromkeys(pattern for harness in (*BUILT_IN, own) if harness for pattern in harness.timings)
    return re.compile(rf"({'|'.join(before)})[\w.-]+")


def _folder(path: str) -> re.Pattern[str]:
    return re.compile(re.escape(path) + END_OF_NAME)

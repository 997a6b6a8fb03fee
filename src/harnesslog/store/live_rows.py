"""Turns the updates of a live run into rows. An update holds the whole header, and only the parts that changed."""

from collections import defaultdict
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from harnesslog.record import PART_KEYS, Run
from harnesslog.record.endings import calls_without_result
from harnesslog.store import rows, tallies, words
from harnesslog.store.codec import compress, to_json
from harnesslog.store.keys import native_keys
from harnesslog.store.schema import AWAITS_TOOL, key

# These change with nearly every update. Only the summary is kept up to date with them, and the body is not.
CHANGING = ("metrics", "quota", "native_leaf_id")

_WITHOUT_PARTS = set(Run.model_fields) - set(PART_KEYS)
_DELTA = {"run_id", "started_at", *PART_KEYS}
_steady_fields = attrgetter(*_WITHOUT_PARTS.difference(CHANGING))


@dataclass(slots=True)
class Update:
    base: rows.RunRows  # The same object from one update to the next, for as long as nothing but the rest changes.
    figures: dict[str, int | None]
    summary: bytes
    models: list[dict[str, Any]]
    warnings: dict[str, str | None]
    tools: dict[str, tallies.Tally]  # of the names that this update touches
    response_ids: set[str]
    prose_words: str
    tool_words: dict[str, str]  # of the calls in this update, by their `part` in `schema.live_words`
    delta: bytes | None

    @property
    def run_id(self) -> str:
        return self.base.run_id


class LiveRun:
    """What has to be remembered between a run's updates, such as the ids of the parts that its summary counts."""

    def __init__(self) -> None:
        self.updated_at = 0.0
        self._ids: defaultdict[str, set[str]] = defaultdict(set)
        self._without_result: set[str] = set()
        self._tools = tallies.Running()
        self._steady: object = None
        self._base: rows.RunRows | None = None
        self._prose_words = ""

    def add(self, run: Run) -> Update:
        counts = self._count(run)
        if (steady := _steady_fields(run)) != self._steady or self._base is None:
            self._prose_words = words.indexed(rows.prose(run))
            index = rows.Index("", rows.metadata_of(run), {})
            self._base = rows.make_rows(run, counts, index, to_json(rows.without_setup(run), _WITHOUT_PARTS))
            self._steady = steady
        return Update(
            base=self._base,
            figures=rows.figures(run, counts["tools"]) | {"incomplete": 1, "duration": None},
            summary=rows.summary_of(run, counts),
            models=rows.models_of(run),
            warnings=self._base.warnings | ({AWAITS_TOOL: None} if self._without_result else {}),
            tools=self._tools.add(run),
            response_ids=set(map(key, native_keys(run))),
            prose_words=self._prose_words,
            tool_words={
                key(f"call {call.tool_call_id}"): words.indexed((), [call.arguments, call.requested_arguments])
                for call in run.tools
            },
            delta=compress(to_json(run, _DELTA)) if any(getattr(run, name) for name in PART_KEYS) else None,
        )

    def _count(self, run: Run) -> dict[str, int]:
        for name, id_field in PART_KEYS.items():
            self._ids[name].update(map(attrgetter(id_field), getattr(run, name)))
        changed = [call.tool_call_id for call in run.tools]
        self._ids["tool_errors"].difference_update(changed)
        self._ids["tool_errors"].update(rows.failed_tools(run))
        self._without_result.difference_update(changed)
        self._without_result.update(call.tool_call_id for call in calls_without_result(run))
        return {name: len(ids) for name, ids in self._ids.items()}

"""Turns a run into plain rows. This is most of the cost of a write, and needs no connection."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from operator import attrgetter
from typing import Any

from pydantic_core import to_json as plain_to_json

from harnesslog._text import well_formed
from harnesslog.record import FINAL_STATUSES, PART_KEYS, Metrics, ModelUsage, Run, RunHeader, Score, Setup, known_sum
from harnesslog.record.endings import calls_without_result
from harnesslog.store import metadata, tallies, words
from harnesslog.store.codec import compress, to_json
from harnesslog.store.keys import native_keys
from harnesslog.store.schema import AWAITS_TOOL, MAX_AMOUNT, NANO, TOKENS, key, storable
from harnesslog.store.times import to_micros

PREVIEW_LENGTH = 200
SEARCHED_LENGTH = 2000

_HEADER = set(RunHeader.model_fields)
_COUNTS = {name: f"{name.removesuffix('s')}_count" for name in (*PART_KEYS, "tool_errors")}
_tokens_of = attrgetter(*TOKENS)

_latest_setup: tuple[Setup, bytes] | None = None


@dataclass(slots=True)
class Index:
    """What a run is found and counted by, besides its header."""

    words: str
    metadata: dict[str, str]
    tools: dict[str, tallies.Tally]


@dataclass(slots=True)
class RunRows:
    """One run, or the header of a live one, ready to insert. It can be pickled."""

    header: dict[str, Any]
    summary: bytes
    body: bytes
    text: str
    index: Index
    models: list[dict[str, Any]]
    warnings: dict[str, str | None]  # the severity of each type
    response_ids: list[str]  # as `keys.native_keys` spells them
    setup: bytes | None  # as JSON. The body lacks it.
    scores: list[Score]

    @property
    def run_id(self) -> str:
        return str(self.header["run_id"])


def without_setup(run: Run) -> Run:
    return run.model_copy(update={"setup": None}) if run.setup else run


def to_rows(run: Run) -> RunRows:
    return _to_rows(run, index_of(run), None)


def rows_of_each(runs: Sequence[Run], bodies: Sequence[bytes | None]) -> list[RunRows]:
    """`bodies` has each run without its set-up as JSON, where the caller has that already."""
    indexes = [index_of(run) for run in runs]
    return list(map(_to_rows, runs, indexes, bodies))


def _to_rows(run: Run, index: Index, body: bytes | None) -> RunRows:
    counts = {name: len(getattr(run, name)) for name in PART_KEYS} | {"tool_errors": len(failed_tools(run))}
    rows = make_rows(run, counts, index, body or to_json(without_setup(run)))
    if run.status not in FINAL_STATUSES and calls_without_result(run):
        rows.warnings[AWAITS_TOOL] = None
    return rows


def index_of(run: Run) -> Index:
    arguments = [call.arguments for call in run.tools]
    arguments += [call.requested_arguments for call in run.tools if call.requested_arguments]
    return Index(words.indexed(prose(run), arguments), metadata_of(run), tallies.of_run(run))


def index_columns(run: Run, values: dict[str, str]) -> dict[str, Any]:
    """The columns of `runs` that `backfill` fills too. `values` is the metadata of the run's index."""
    prompt = _digest(run.input) if run.input else None
    return {
        "error_type": key(run.error.type) if run.error and run.error.type else None,
        "prompt_digest": prompt,
        "indexed": _digest(repr((prompt, values))),
    }


def severities(run: Run) -> dict[str, str | None]:
    return {key(warning.type): warning.severity for warning in run.warnings}


def prose(run: Run) -> list[str]:
    return [text for text in (run.input, run.content, run.error and run.error.message) if text]


def metadata_of(run: Run) -> dict[str, str]:
    """Read back from JSON, so that a value such as a UUID or a date is indexed as the stored run has it."""
    return _indexed_metadata(to_json(run, {"metadata"})).copy()


@lru_cache(maxsize=16)
def _indexed_metadata(of_run: bytes) -> dict[str, str]:
    found = metadata.indexed(json.loads(of_run)["metadata"])
    found.pop("sdk", None)
    return found


def failed_tools(run: Run) -> list[str]:
    return [call.tool_call_id for call in run.tools if call.status in ("error", "denied")]


def make_rows(run: Run, counts: dict[str, int], index: Index, body: bytes) -> RunRows:
    """`counts` has the length of each list of parts, and the number of `tool_errors`."""
    return RunRows(
        header=_labels(run) | figures(run, counts["tools"]) | index_columns(run, index.metadata),
        summary=summary_of(run, counts),
        body=compress(body),
        text=storable("\n".join(text[:SEARCHED_LENGTH] for text in prose(run))).casefold(),
        index=index,
        models=models_of(run),
        warnings=severities(run),
        response_ids=[key(name) for name in native_keys(run)],
        setup=_setup_json(run.setup) if run.setup else None,
        scores=run.scores,
    )


def _setup_json(setup: Setup) -> bytes:
    """The runs of a session mostly share one object, which may be larger than the rest of a run."""
    global _latest_setup
    latest = _latest_setup
    if latest is None or latest[0] is not setup:
        latest = _latest_setup = setup, to_json(setup)
    return latest[1]


def summary_of(run: Run, counts: dict[str, int]) -> bytes:
    """A `RunSummary` as JSON. Joining two objects' texts is much quicker than making the model first."""
    more: dict[str, object] = {_COUNTS[name]: count for name, count in counts.items()}
    more["input_preview"] = run.input and well_formed(" ".join(run.input[:SEARCHED_LENGTH].split())[:PREVIEW_LENGTH])
    more["fingerprint"] = run.setup and run.setup.fingerprint
    return b"%b,%b" % (to_json(run, _HEADER)[:-1], plain_to_json(more)[1:])


def figures(run: Run, tool_calls: int) -> dict[str, int | None]:
    """The columns of `runs` that grow while a run goes on."""
    spent = _spent([run.metrics])
    out_of_range = any(spent[name] is None and getattr(run.metrics, name) is not None for name in spent)
    settled = run.status in FINAL_STATUSES
    return {
        "incomplete": int(out_of_range or not settled or not run.metrics.complete),
        "tool_calls": tool_calls,
        "duration": _amount(run.metrics.duration, 1000) if settled else None,
        **spent,
    }


def _labels(run: Run) -> dict[str, Any]:
    sdk = run.metadata.get("sdk")
    labels = {
        "agent": run.agent_id,
        "project": run.project or run.cwd,
        "build": run.build,
        "sdk": sdk if isinstance(sdk, str) else None,
        "model": run.model,
        "provider": run.model_provider,
        "session": run.session_id,
        "user_id": run.user_id,
        "parent": run.parent_run_id,
        "native_turn_id": run.native_turn_id,
        "native_session": run.native_session_id,
    }
    return {
        "run_id": key(run.run_id),
        "source": run.source,
        "status": run.status,
        "started_at": to_micros(run.started_at),
        "ended_at": run.ended_at and to_micros(run.ended_at),
        **{name: key(label) if label else None for name, label in labels.items()},
    }


def _digest(text: str) -> int:
    return int.from_bytes(sha256(text.encode(errors="replace")).digest()[:7])


def models_of(run: Run) -> list[dict[str, Any]]:
    """Every run has at least one of these rows, so that a report by model leaves no run out."""
    shares: dict[str, list[ModelUsage | Metrics]] = defaultdict(list)
    for share in run.metrics.by_model:
        shares[share.model or ""].append(share)
    shares = shares or {run.model or "": [run.metrics]}
    return [{"name": key(name), **_spent(parts)} for name, parts in shares.items()]


def _spent(parts: list[ModelUsage | Metrics]) -> dict[str, int | None]:
    columns = zip(*map(_tokens_of, parts), strict=True)
    spent = {name: _amount(known_sum(column)) for name, column in zip(TOKENS, columns, strict=True)}
    costs = [part.cost for part in parts if part.cost is not None]
    return spent | {"cost": _amount(sum(costs), NANO) if len(costs) == len(parts) else None}


def _amount(value: float | None, scale: int = 1) -> int | None:
    """None also for NaN and for a figure too large to be true. The run's own record keeps such a figure."""
    return round(value * scale) if value is not None and abs(value * scale) <= MAX_AMOUNT else None

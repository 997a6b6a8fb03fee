"""The one rule for merging two records of the same run.

One of the two is `fuller`: it saw more of the work, so it gives the outcome and the figures. The other only adds what
it alone knows. If the other was recorded live, it also keeps its identity and its labels, which no file knows better.
"""

from collections.abc import Callable, Iterable
from typing import Any

from harnesslog.record.content import without_content
from harnesslog.record.endings import LOST_RUN_WARNINGS
from harnesslog.record.parts import RunWarning, Score
from harnesslog.record.run import PART_KEYS, Run

Rule = Callable[[Run, Run, str], Any]  # gets the fuller run, the other and the name of a field


def merge(fuller: Run, other: Run) -> Run:
    merged = fuller.model_copy(update={name: rule(fuller, other, name) for name, rule in RULES.items()})
    return keep_content_off(merged, other)


def keep_content_off(run: Run, earlier: Run) -> Run:
    """Content that either record left out stays out."""
    return run if earlier.content_recorded and run.content_recorded else without_content(run)


def one_of_each(warnings: Iterable[RunWarning], run_id: str) -> list[RunWarning]:
    """The last warning of each type."""
    by_type = {warning.type: warning.model_copy(update={"run_id": run_id}) for warning in warnings}
    return [by_type[name] for name in sorted(by_type)]


def latest_scores(*runs: Run) -> list[Score]:
    """The latest score of each name. Of two that are as late, that of the first run."""
    given = sorted((score for run in reversed(runs) for score in run.scores), key=lambda score: score.at)
    by_name = {score.name: score for score in given}
    return [by_name[name] for name in sorted(by_name)]


def _live_first(fuller: Run, other: Run) -> tuple[Run, Run]:
    return (other, fuller) if other.source == "live" else (fuller, other)


def _of_fuller(fuller: Run, other: Run, name: str) -> Any:
    return getattr(fuller, name)


def _of_live(fuller: Run, other: Run, name: str) -> Any:
    return getattr(_live_first(fuller, other)[0], name)


def _known(first: Run, second: Run, name: str) -> Any:
    return getattr(second if getattr(first, name) is None else first, name)


def _known_live_first(fuller: Run, other: Run, name: str) -> Any:
    return _known(*_live_first(fuller, other), name)


def _session(fuller: Run, other: Run, name: str) -> Any:
    """A session that somebody named wins over the harness's own."""
    both = _live_first(fuller, other)
    named = (run.session_id for run in both if run.session_id not in (None, run.native_session_id))
    return next(named, _known(*both, name))


def _metadata(fuller: Run, other: Run, name: str) -> Any:
    first, second = _live_first(fuller, other)
    return {**second.metadata, **first.metadata}


def _if_live(rule: Rule) -> Rule:
    """Two kinds of file may name the same part differently, so only a live record's parts and times are added."""
    return lambda fuller, other, name: (rule if other.source == "live" else _of_fuller)(fuller, other, name)


def _earliest(fuller: Run, live: Run, name: str) -> Any:
    return min(fuller.started_at, live.started_at)


def _metrics(fuller: Run, live: Run, name: str) -> Any:
    first_token = live.metrics.time_to_first_token or fuller.metrics.time_to_first_token
    duration = fuller.ended_at and round((fuller.ended_at - _earliest(fuller, live, name)).total_seconds(), 6)
    return fuller.metrics.model_copy(update={"time_to_first_token": first_token, "duration": duration})


def _union(first: Run, winner: Run, name: str) -> list[Any]:
    return list(
        {getattr(part, PART_KEYS[name]): part for run in (first, winner) for part in getattr(run, name)}.values()
    )


def _parts(fuller: Run, live: Run, name: str) -> Any:
    return _union(live, fuller, name)


def _actors(fuller: Run, live: Run, name: str) -> Any:
    """The main actor is named after the scope's agent."""
    named = {"name": live.agent_id} if live.agent_id else {}
    return [actor.model_copy(update=named) if actor.kind == "main" else actor for actor in _parts(fuller, live, name)]


def _messages(fuller: Run, live: Run, name: str) -> Any:
    """Only the wire shows abandoned text."""
    saved, start = {said.message_id for said in fuller.messages}, _earliest(fuller, live, name)
    abandoned = (said for said in live.messages if said.abandoned and said.message_id not in saved)
    return sorted([*fuller.messages, *abandoned], key=lambda said: said.at or start)


def _warnings(fuller: Run, live: Run, name: str) -> Any:
    standing = (warning for warning in live.warnings if warning.type not in LOST_RUN_WARNINGS)
    return one_of_each([*fuller.warnings, *standing], live.run_id)


_LABELS = ("agent_id", "user_id", "project", "build", "retry_of", "parent_run_id", "checkpoint_id")
_TRACE = ("trace_id", "parent_span_id", "trace_sampled")
_OUTCOME = ("status", "stop_reason", "error", "content", "ended_at", "model_calls")

RULES: dict[str, Rule] = {
    **dict.fromkeys(("run_id", "source", "trigger", "operable", "operator_actions"), _of_live),
    **dict.fromkeys(
        (*_LABELS, *_TRACE, "native_session_id", "cwd", "model_provider", "input", "setup"), _known_live_first
    ),
    **dict.fromkeys(("native_turn_id", "native_leaf_id", "model"), _known),
    **dict.fromkeys(("content_recorded", *_OUTCOME), _of_fuller),
    "schema_version": lambda fuller, other, name: max(fuller.schema_version, other.schema_version),
    **dict.fromkeys(("tools", "tasks", "artifacts", "hooks"), _if_live(_parts)),
    "quota": lambda fuller, other, name: fuller.quota or other.quota,
    "scores": lambda fuller, other, name: latest_scores(fuller, other),
    "session_id": _session,
    "metadata": _metadata,
    "started_at": _if_live(_earliest),
    "metrics": _if_live(_metrics),
    "actors": _if_live(_actors),
    "messages": _if_live(_messages),
    "attempts": _if_live(_union),  # the wire knows a retry's cause best
    "warnings": _if_live(_warnings),
}

"""The builds in a store, and the runs by which two of them are compared."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Connection, case, func, literal, select

from harnesslog.analysis import compare as analysis
from harnesslog.analysis.compare import Comparison, Side
from harnesslog.analysis.measures import Outcome
from harnesslog.analysis.setups import SetupChange, setup_changes
from harnesslog.record import Setup
from harnesslog.store import records, times
from harnesslog.store.codec import decompress, from_json
from harnesslog.store.errors import InvalidQuery, NotFound
from harnesslog.store.filters import Condition, Filters, conditions, settled_at, status_at
from harnesslog.store.ids import among
from harnesslog.store.schema import AWAITS_TOOL, NANO, key, run_setups, runs, scores, setups, warnings
from harnesslog.store.scores import MAX_VALUE, OF_A_TEST

# A larger build is judged by a sample of about this many runs, which bounds the time that an answer takes.
SAMPLE = 2000
_MOST_AGENTS = 10
_RANGE = 2**32
# Multiplying by this spreads consecutive ids evenly over the range, whatever period the prompts come round in.
_SPREAD = runs.c.id * literal(2_654_435_761, BigInteger)


@dataclass(frozen=True, slots=True)
class Build:
    name: str
    first_run: datetime  # when it started
    last_run: datetime
    runs: int


class _Read(NamedTuple):
    side: Side
    outcomes: list[Outcome]
    setups: dict[str | None, Counter[str]]  # how many runs of each agent had each digest
    latest: dict[str | None, int]  # the row of each harness's latest run, the most recent last


def list_builds(connection: Connection, filters: Filters, now: int) -> list[Build]:
    """In the order in which they first ran, so that a late run of an old build does not make it the newest."""
    return _builds(connection, [runs.c.build.is_not(None), *conditions(filters, now)])


def compare(connection: Connection, old: str, new: str, filters: Filters, now: int) -> Comparison:
    if filters.get("build"):
        raise InvalidQuery("a comparison names its two builds itself, so it takes no filter by build")
    if old == new:
        raise InvalidQuery(f"give two different builds, not {old!r} twice")
    where = conditions(filters, now)
    builds = [_find(connection, name, where) for name in (old, new)]
    by_prompt = any(build.runs > SAMPLE for build in builds) and all(
        _has_many_prompts(connection, build, where) for build in builds if build.runs > SAMPLE
    )
    before, after = (_read(connection, build, where, now, by_prompt) for build in builds)
    notes = [
        f"{each.side.name} ran an agent with more than one set-up, so the commonest stands for it."
        for each in (before, after)
        if any(len(digests) > 1 for digests in each.setups.values())
    ]
    changes = _setup_changes(connection, before, after)
    # The versions of two different harnesses cannot be compared, so a build that has several is told by a shared one.
    shared = [sdk for sdk in after.latest if sdk in before.latest]
    sides = [_with_versions(connection, each, shared or list(each.latest), now) for each in (before, after)]
    return analysis.compare(sides[0], sides[1], before.outcomes, after.outcomes, changes, notes)


def _builds(connection: Connection, where: list[Condition]) -> list[Build]:
    first, last = func.min(runs.c.started_at), func.max(runs.c.started_at)
    query = select(runs.c.build, first, last, func.count()).where(*where).group_by(runs.c.build)
    rows = sorted(connection.execute(query), key=lambda row: (row[1], row[0]))
    return [Build(name, times.from_micros(first), times.from_micros(last), count) for name, first, last, count in rows]


def _find(connection: Connection, name: str, where: list[Condition]) -> Build:
    # A long name is listed as it is indexed, and has to be found by that too.
    for stored in dict.fromkeys([key(name), *([name] if name.isprintable() else [])]):
        if found := _builds(connection, [runs.c.build == stored, *where]):
            return found[0]
    known = [build.name for build in _builds(connection, [runs.c.build.is_not(None)])]
    if key(name) in known:
        raise NotFound(f"no run of the build {name!r} matches the filters")
    latest = ", ".join(map(repr, known[-5:]))
    advice = f"the latest are {latest}" if known else "label runs with harnesslog.scope(build=...)"
    raise NotFound(f"no run has the build {name!r}: {advice}")


def _has_many_prompts(connection: Connection, build: Build, where: list[Condition]) -> bool:
    """If so, two samples of runs would have few prompts in common, and it is the prompts that have to be sampled."""
    query = select(runs.c.prompt_digest).where(runs.c.build == build.name, *where)
    latest = query.order_by(runs.c.started_at.desc(), runs.c.id.desc()).limit(SAMPLE).subquery()
    return connection.execute(select(func.count(latest.c.prompt_digest.distinct()))).scalar_one() > 0.9 * SAMPLE


def _read(connection: Connection, build: Build, where: list[Condition], now: int, by_prompt: bool) -> _Read:
    # Adding nothing to the name keeps the planner on the small index of live runs.
    live = select(func.count()).where(runs.c.lease_until >= now, runs.c.build.concat("") == build.name, *where)
    live_runs = connection.execute(live).scalar_one()
    chosen = [runs.c.build == build.name, *where]
    if (settled := build.runs - live_runs) > SAMPLE:
        lot = func.coalesce(runs.c.prompt_digest, _SPREAD) if by_prompt else _SPREAD
        chosen.insert(1, lot % literal(_RANGE, BigInteger) < literal(_RANGE * SAMPLE // settled, BigInteger))
    exact = runs.c.incomplete == 0
    query = select(
        runs.c.id,
        runs.c.prompt_digest,
        status_at(now),
        runs.c.error_type,
        case((exact, runs.c.input_tokens + runs.c.output_tokens)),
        case((exact, runs.c.cost)),
        runs.c.duration,
        runs.c.run_id,
        runs.c.sdk,
        runs.c.model,
        runs.c.agent,
        select(run_setups.c.digest).where(run_setups.c.run == runs.c.id).scalar_subquery(),
    )
    query = query.where(*chosen, settled_at(now)).order_by(runs.c.started_at, runs.c.id).limit(4 * SAMPLE)
    rows = connection.execute(query).all()
    digests: dict[str | None, Counter[str]] = defaultdict(Counter)
    for (agent, digest), count in Counter(row[-2:] for row in rows if row[-1]).items():
        digests[agent][digest] = count
    models = [name for name, _ in Counter(row[-3] for row in rows).most_common() if name]
    latest: dict[str | None, int] = {}
    for row in reversed(rows):
        latest.setdefault(row.sdk, row.id)
    side = Side(build.name, build.runs, build.first_run, build.last_run, live_runs, models)
    return _Read(side, _outcomes(connection, rows, now), digests, dict(reversed(latest.items())))


def _outcomes(connection: Connection, rows: Sequence[Sequence[Any]], now: int) -> list[Outcome]:
    warned: dict[int, dict[str, str | None]] = {row[0]: {} for row in rows}
    for run, name, severity in connection.execute(select(warnings).where(among(warnings.c.run, warned))).all():
        # A settled run has this row only if its lease ran out, and then it stands for the warning.
        warned[run]["tool_effect_unknown" if name == AWAITS_TOOL else name] = severity
    scored: dict[str, dict[str, float]] = defaultdict(dict)
    outcomes = {
        run: Outcome(prompt, status, error, tokens, cost and cost / NANO, ms and ms / 1000, warned[row], scored[run])
        for row, prompt, status, error, tokens, cost, ms, run, *_ in rows
    }
    # Only their summaries tell whether it was an outage that ended these.
    doubtful = {row: run for row, run in zip(warned, outcomes, strict=True) if analysis.may_have_waited(outcomes[run])}
    for row, summary in records.load_summaries(connection, list(doubtful), now).items():
        run, answered = doubtful[row], summary.model_call_count > 0
        outcomes[run] = outcomes[run]._replace(stop_reason=summary.stop_reason, answered=answered)
    test = case((scores.c.comment.startswith(OF_A_TEST), scores.c.comment))
    query = select(scores.c.run_id, scores.c.name, scores.c.value, scores.c.given_at, test)
    tests = defaultdict(list)
    for run, name, value, at, comment in connection.execute(query.where(scores.c.run_id.in_(list(outcomes)))).all():
        if comment and value in (0, 1):
            tests[name, value, at, comment].append(run)
        elif abs(value) <= MAX_VALUE:  # an import may hold any number
            scored[run][name] = value
    places = {run: place for place, run in enumerate(outcomes)}
    # A test is one piece of evidence however many runs it made, and none if an outage ended any of them.
    for (name, value, _, _), made in tests.items():
        if not any(analysis.outage_of(outcomes[run]) for run in made):
            scored[min(made, key=places.__getitem__)][name] = value
    return list(outcomes.values())


def _with_versions(connection: Connection, read: _Read, sdks: list[str | None], now: int) -> Side:
    """With the versions in the latest run of the last of these harnesses."""
    if not sdks:
        return read.side
    run = read.latest[sdks[-1]]
    found = records.load_summaries(connection, [run], now)[run].metadata.get("versions")
    versions = found if isinstance(found, dict) else {}
    return replace(read.side, versions={str(name): str(value) for name, value in versions.items() if value})


def _setup_changes(connection: Connection, old: _Read, new: _Read) -> list[SetupChange]:
    """Agent by agent, or the difference between two agents would pass for one between the builds."""

    def commonest(digests: Counter[str]) -> Setup | None:
        if not digests:
            return None
        query = select(setups.c.body).where(setups.c.digest == digests.most_common(1)[0][0])
        return from_json(Setup, decompress(connection.execute(query).scalar_one()))

    pairs = [(old.setups[agent], digests) for agent, digests in new.setups.items() if agent in old.setups]
    pairs.sort(key=lambda pair: -pair[1].total())
    pairs = pairs[:_MOST_AGENTS] or [(sum(old.setups.values(), Counter()), sum(new.setups.values(), Counter()))]
    return list(dict.fromkeys(change for pair in pairs for change in setup_changes(*map(commonest, pair))))

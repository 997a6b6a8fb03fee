"""The metrics of a run. Those of the GenAI conventions are here, and our own in `health`."""

from abc import ABC, abstractmethod
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator
from itertools import chain

from harnesslog.record import MAIN_ACTOR, Actor, ModelCall, Run, ToolCall
from harnesslog.record.content import without_chosen_names
from harnesslog.sinks.otel import names
from harnesslog.sinks.otel.health import Quota, measure_health
from harnesslog.sinks.otel.instruments import Instrument, Measurement, is_measurable
from harnesslog.sinks.otel.spans import Attributes, known, run_error_type, tool_error_type

_SECONDS = tuple(0.01 * 2**n for n in range(20))
_CALLS = (0.0, *(float(2**n) for n in range(13)))
_TOKENS = tuple(float(4**n) for n in range(14))
_REMEMBERED_RUNS = 10_000

_AGENT_DURATION = Instrument("gen_ai.invoke_agent.duration", "s", _SECONDS)
_AGENT_CHATS = Instrument("gen_ai.invoke_agent.inference_calls", "{inference_call}", _CALLS)
_AGENT_TOOLS = Instrument("gen_ai.invoke_agent.tool_calls", "{tool_call}", _CALLS)
_TOOL_DURATION = Instrument("gen_ai.execute_tool.duration", "s", _SECONDS)
_CHAT_DURATION = Instrument("gen_ai.client.inference.duration", "s", _SECONDS)
_CHAT_INPUT = Instrument("gen_ai.client.inference.operation.input_tokens", "{token}", _TOKENS)
_CHAT_OUTPUT = Instrument("gen_ai.client.inference.operation.output_tokens", "{token}", _TOKENS)
_FIRST_CHUNK = Instrument("gen_ai.client.inference.time_to_first_chunk", "s", _SECONDS)
_USAGE = {count: Instrument(f"gen_ai.client.inference.usage.{name}", "{token}") for count, name in names.USAGE.items()}


class Meter(ABC):
    """Measures each run once."""

    def __init__(self) -> None:
        self.quota = Quota()
        self._counted: OrderedDict[str, None] = OrderedDict()

    def record(self, run: Run) -> None:
        """Delivery is at least once, and a backend cannot tell a run that is counted again from a new one."""
        if run.run_id in self._counted:
            return
        self._counted[run.run_id] = None
        if len(self._counted) > _REMEMBERED_RUNS:
            self._counted.popitem(last=False)
        self.quota.note(run)
        # Even where content is wanted, each name that a model makes up would start a new series.
        run = without_chosen_names(run)
        for instrument, attributes, values in chain(measure_health(run), _agents(run), _chats(run), _tools(run)):
            if valid := [value for value in values if value is not None and is_measurable(value)]:
                self.add(instrument, known(attributes), valid)

    @abstractmethod
    def add(self, instrument: Instrument, attributes: Attributes, values: list[float]) -> None: ...


def _agents(run: Run) -> Iterator[Measurement]:
    chats = Counter(call.actor_id for call in run.model_calls if call.purpose != "unattributed")
    tools = Counter(tool.actor_id for tool in run.tools)
    agents = [(MAIN_ACTOR, run.agent_id, run.model, run_error_type(run), _seconds(run))]
    for actor in run.actors:
        if actor.actor_id != MAIN_ACTOR:
            error = "subagent_failed" if actor.status == "failed" else None
            agents.append((actor.actor_id, actor.name, actor.model, error, _seconds(actor)))
    for actor_id, name, model, error, seconds in agents:
        attributes = {names.AGENT_NAME: name, names.REQUEST_MODEL: model, names.ERROR_TYPE: error}
        yield _AGENT_DURATION, attributes, [seconds]
        yield _AGENT_CHATS, attributes, [chats[actor_id]]
        yield _AGENT_TOOLS, attributes, [tools[actor_id]]


def _chats(run: Run) -> Iterator[Measurement]:
    by_model: dict[tuple[str | None, str | None], list[ModelCall]] = defaultdict(list)
    for call in run.model_calls:
        by_model[call.provider or run.model_provider, call.model].append(call)
    for (provider, model), calls in by_model.items():
        attributes = _chat_attributes(provider, model)
        for count, counter in _USAGE.items():
            modality = None if count == "reasoning_tokens" else "unknown"
            total = sum(getattr(call, count) or 0 for call in calls)
            yield counter, attributes | {names.MODALITY: modality}, [total or None]
        # What is unattributed is a remainder, and would skew the percentiles of calls.
        calls = [call for call in calls if call.purpose != "unattributed"]
        yield _CHAT_DURATION, attributes, [_seconds(call) for call in calls]
        yield _CHAT_INPUT, attributes, [call.input_tokens for call in calls]
        yield _CHAT_OUTPUT, attributes, [call.output_tokens for call in calls]
    yield _FIRST_CHUNK, _chat_attributes(run.model_provider, run.model), [run.metrics.time_to_first_token]


def _tools(run: Run) -> Iterator[Measurement]:
    durations: dict[tuple[str, str | None], list[float | None]] = defaultdict(list)
    for tool in run.tools:
        durations[tool.name, tool_error_type(tool)].append(_seconds(tool))
    for (name, error), seconds in durations.items():
        yield _TOOL_DURATION, {names.TOOL_NAME: name, names.ERROR_TYPE: error}, seconds


def _chat_attributes(provider: str | None, model: str | None) -> Attributes:
    return {names.OPERATION: "chat", names.PROVIDER: provider, names.REQUEST_MODEL: model}


def _seconds(part: Run | Actor | ModelCall | ToolCall) -> float | None:
    if part.started_at is None or part.ended_at is None:
        return None
    return max(0.0, (part.ended_at - part.started_at).total_seconds())

"""The metrics of a run. Those of the GenAI conventions are here, and our own in `health`."""

from collections import Counter, OrderedDict
from weakref import WeakValueDictionary

from opentelemetry.context import Context
from opentelemetry.metrics import Histogram, MeterProvider

from harnesslog.record import MAIN_ACTOR, Actor, ModelCall, Run, ToolCall
from harnesslog.record.content import without_chosen_names
from harnesslog.sinks.otel import names
from harnesslog.sinks.otel.health import Health
from harnesslog.sinks.otel.spans import Attributes, known, run_error_type, tool_error_type

_SECONDS = [0.01 * 2**n for n in range(20)]
_CALLS = [0.0, *(float(2**n) for n in range(13))]
_TOKENS = [float(4**n) for n in range(14)]
# The sink's thread has no current span. Saying so saves the SDK a look-up for each value.
_NO_CONTEXT = Context({"harnesslog": True})
_REMEMBERED_RUNS = 10_000
# By the id of their provider, which they keep alive, as its gauge does them. A provider need not be hashable.
_SHARED: WeakValueDictionary[int, "Instruments"] = WeakValueDictionary()


def instruments_of(provider: MeterProvider) -> "Instruments":
    """Sinks with one provider share them, since it keeps only the first callback that is given for a gauge."""
    return _SHARED.get(id(provider)) or _SHARED.setdefault(id(provider), Instruments(provider))


class Instruments:
    def __init__(self, provider: MeterProvider) -> None:
        self.provider = provider
        meter = provider.get_meter(names.SCOPE)
        self._health = Health(meter)
        self._counted: OrderedDict[str, None] = OrderedDict()

        def histogram(name: str, unit: str, buckets: list[float]) -> Histogram:
            return meter.create_histogram(f"gen_ai.{name}", unit, explicit_bucket_boundaries_advisory=buckets)

        self._agent_duration = histogram("invoke_agent.duration", "s", _SECONDS)
        self._agent_chats = histogram("invoke_agent.inference_calls", "{inference_call}", _CALLS)
        self._agent_tools = histogram("invoke_agent.tool_calls", "{tool_call}", _CALLS)
        self._tool_duration = histogram("execute_tool.duration", "s", _SECONDS)
        self._chat_duration = histogram("client.inference.duration", "s", _SECONDS)
        self._chat_input = histogram("client.inference.operation.input_tokens", "{token}", _TOKENS)
        self._chat_output = histogram("client.inference.operation.output_tokens", "{token}", _TOKENS)
        self._first_chunk = histogram("client.inference.time_to_first_chunk", "s", _SECONDS)
        self._usage = {
            count: meter.create_counter(f"gen_ai.client.inference.usage.{name}", "{token}")
            for count, name in names.USAGE.items()
        }

    def record(self, run: Run) -> None:
        """Delivery is at least once, and a backend cannot tell a run that is counted again from a new one."""
        if run.run_id in self._counted:
            return
        self._counted[run.run_id] = None
        if len(self._counted) > _REMEMBERED_RUNS:
            self._counted.popitem(last=False)
        self._health.record(run)
        # Even where content is wanted, each name that a model makes up would start a new series.
        run = without_chosen_names(run)
        self._record_agents(run)
        by_model: dict[tuple[str | None, str | None], list[ModelCall]] = {}
        for call in run.model_calls:
            by_model.setdefault((call.provider or run.model_provider, call.model), []).append(call)
        for (provider, model), calls in by_model.items():
            self._record_chats(calls, _chat_attributes(provider, model))
        _observe(self._first_chunk, run.metrics.time_to_first_token, _chat_attributes(run.model_provider, run.model))
        for tool in run.tools:
            attributes = known({names.TOOL_NAME: tool.name, names.ERROR_TYPE: tool_error_type(tool)})
            _observe(self._tool_duration, _seconds(tool), attributes)

    def _record_agents(self, run: Run) -> None:
        chats = Counter(call.actor_id for call in run.model_calls if call.purpose != "unattributed")
        tools = Counter(tool.actor_id for tool in run.tools)
        agents = [(MAIN_ACTOR, run.agent_id, run.model, run_error_type(run), _seconds(run))]
        for actor in run.actors:
            if actor.actor_id != MAIN_ACTOR:
                error = "subagent_failed" if actor.status == "failed" else None
                agents.append((actor.actor_id, actor.name, actor.model, error, _seconds(actor)))
        for actor_id, name, model, error, seconds in agents:
            attributes = known({names.AGENT_NAME: name, names.REQUEST_MODEL: model, names.ERROR_TYPE: error})
            _observe(self._agent_duration, seconds, attributes)
            _observe(self._agent_chats, chats[actor_id], attributes)
            _observe(self._agent_tools, tools[actor_id], attributes)

    def _record_chats(self, calls: list[ModelCall], attributes: Attributes) -> None:
        for count, counter in self._usage.items():
            if total := sum(getattr(call, count) or 0 for call in calls):
                modality = {} if count == "reasoning_tokens" else {names.MODALITY: "unknown"}
                counter.add(total, attributes | modality, _NO_CONTEXT)
        for call in calls:
            if call.purpose != "unattributed":  # That is a remainder, and would skew the percentiles of calls.
                _observe(self._chat_duration, _seconds(call), attributes)
                _observe(self._chat_input, call.input_tokens, attributes)
                _observe(self._chat_output, call.output_tokens, attributes)


def _chat_attributes(provider: str | None, model: str | None) -> Attributes:
    return known({names.OPERATION: "chat", names.PROVIDER: provider, names.REQUEST_MODEL: model})


def _observe(histogram: Histogram, value: float | None, attributes: Attributes) -> None:
    if value is not None:
        histogram.record(value, attributes, _NO_CONTEXT)


def _seconds(part: Run | Actor | ModelCall | ToolCall) -> float | None:
    if part.started_at is None or part.ended_at is None:
        return None
    return max(0.0, (part.ended_at - part.started_at).total_seconds())

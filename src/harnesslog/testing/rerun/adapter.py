"""What a replay with real tools has to know of a harness."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any, Literal, NamedTuple

from harnesslog.harnesses.registry import Harness
from harnesslog.normalize.frames import Frame
from harnesslog.record import Run, ToolCall
from harnesslog.testing.cassette.tape import Json, Tape
from harnesslog.testing.script import Block, HttpError, Reply, Request, Tokens
from harnesslog.testing.server import ScriptedModel


class Ask(NamedTuple):
    """Who sent a model request, and what for."""

    session: str
    agent: str | None  # a subagent's id
    purpose: Literal["turn", "compaction", "review", "helper"]
    model: str | None


class Adapter:
    model: type[ScriptedModel]
    ids: tuple[str, ...] = ()  # patterns for the text before an id that its tools make up
    figures: tuple[str, ...] = ()  # and before a figure that varies, beside the descriptor's `timings`
    chatter: re.Pattern[str]  # the start of an injected message that says nothing about the program

    def ask(self, request: Request) -> Ask:
        raise NotImplementedError

    def frames(self, tape: Tape, fill: Callable[[Any], Any]) -> Iterator[Frame]:
        """What the tap made of the tape's events. A frame of the wire has its event's time."""
        raise NotImplementedError

    def set_up_by(self, sent: Json) -> Iterator[tuple[str, Any]]:
        """What a message of the program's sets up that a run does not hold, each thing with a name."""
        raise NotImplementedError

    def foresee(self, run: Run, folders: Mapping[str, str]) -> Json | None:
        """Fields of a set-up that the live run will have only after its first response. None if it is too early."""
        return {}

    def blocks(self, call: ToolCall, arguments: Any, request: Request) -> list[Block]:
        """How the model asks for the call."""
        raise NotImplementedError

    def code(self, calls: list[tuple[str, Any]]) -> Block:
        """Code that makes nested calls, given by name and arguments, where the record lacks the model's own."""
        raise NotImplementedError

    def results_in(self, request: Request) -> dict[str, Any]:
        """The results that the request ends with, by call, if the record has them in the same words."""
        return {}

    def aside(self, ask: Ask, request: Request, run: Run | None, number: int, usage: Tokens | None) -> Reply:
        """The answer to the run's `number`th request of a kind whose response the record does not hold."""
        raise NotImplementedError

    def compactions(self, run: Run) -> int:
        return sum(call.purpose == "compaction" for call in run.model_calls)

    def program(self, runs: Sequence[Run]) -> tuple[str, str]:
        """Imports, and the source of `agent(folder, prompts)`, which stands in for the program that made the runs."""
        raise NotImplementedError

    def failure(self, error: HttpError) -> Reply | HttpError:
        """How the provider tells of the error that ended a run."""
        return error

    def is_nested(self, call: ToolCall) -> bool:
        """Whether code that the model wrote made the call, which then has a new id each time."""
        return False

    def is_whole(self, call: ToolCall) -> bool:
        """Whether the recorded arguments are enough to make the call."""
        return True

    def is_remote(self, call: ToolCall) -> bool:
        """Whether the provider makes the result, so that it says nothing about the program."""
        return False

    def ids_in(self, request: Request, run: Run, calls: Iterable[ToolCall]) -> dict[str, str]:
        """The new ids for those that the calls quote, where no recorded result holds them."""
        return {}


def adapter_of(harness: Harness | None) -> Adapter | None:
    if not (harness and harness.cassette and harness.cassette.rerun):
        return None
    adapter: Adapter = import_module(harness.cassette.rerun).ADAPTER
    return adapter

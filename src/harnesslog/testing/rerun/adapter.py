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
    ids: tuple[str, ...] = ()  # Patterns for the text that comes before an id that the harness's tools generate.
    # These are patterns for the text before a figure that varies, in addition to the descriptor's `timings`.
    figures: tuple[str, ...] = ()
    chatter: re.Pattern[str]  # Matches the start of an injected message that says nothing about the program.

    def ask(self, request: Request) -> Ask:
        raise NotImplementedError

    def frames(self, tape: Tape, fill: Callable[[Any], Any]) -> Iterator[Frame]:
        """Yields the frames that the tap made of the tape's events. A sent or received frame has its event's time."""
        raise NotImplementedError

    def set_up_by(self, sent: Json) -> Iterator[tuple[str, Any]]:
        """Yields the settings in a message of the program that a run's record lacks, each with a name."""
        raise NotImplementedError

    def foresee(self, run: Run, folders: Mapping[str, str]) -> Json | None:
        """Returns the fields of the set-up that the live run will have only after its first response.

        Returns None if they cannot be known yet.
        """
        return {}

    def blocks(self, call: ToolCall, arguments: Any, request: Request) -> list[Block]:
        """Returns the blocks of a response with which the model asks for this call."""
        raise NotImplementedError

    def code(self, calls: list[tuple[str, Any]]) -> Block:
        """Returns a code cell that makes these calls, given by name and arguments, if the record lacks the cell."""
        raise NotImplementedError

    def results_in(self, request: Request) -> dict[str, Any]:
        """Returns the tool results at the end of the request, by call, if the record keeps them in the same form."""
        return {}

    def aside(self, ask: Ask, request: Request, run: Run | None, number: int, usage: Tokens | None) -> Reply:
        """Answers a request whose response is not in the record. It is the `number`th of its kind in the run."""
        raise NotImplementedError

    def compactions(self, run: Run) -> int:
        return sum(call.purpose == "compaction" for call in run.model_calls)

    def program(self, runs: Sequence[Run]) -> tuple[str, str]:
        """Returns the imports and the source of `agent(folder, prompts)`, which `make-test` writes for these runs."""
        raise NotImplementedError

    def failure(self, error: HttpError) -> Reply | HttpError:
        """Returns the response with which the provider reports the error that ended a run."""
        return error

    def is_nested(self, call: ToolCall) -> bool:
        """Whether the call was made from a code cell. Such a call gets a new id each time."""
        return False

    def is_whole(self, call: ToolCall) -> bool:
        """Whether the recorded arguments are enough to make the call."""
        return True

    def is_remote(self, call: ToolCall) -> bool:
        """Whether the provider makes the result, so that it says nothing about the program."""
        return False

    def ids_in(self, request: Request, run: Run, calls: Iterable[ToolCall]) -> dict[str, str]:
        """Maps the recorded ids that the calls mention to the live ones, for ids that are in no recorded result."""
        return {}


def adapter_of(harness: Harness | None) -> Adapter | None:
    if not (harness and harness.cassette and harness.cassette.rerun):
        return None
    adapter: Adapter = import_module(harness.cassette.rerun).ADAPTER
    return adapter

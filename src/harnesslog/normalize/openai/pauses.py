"""The responses that asked for tools, and which of them a request answers."""

from collections import defaultdict
from dataclasses import dataclass
from typing import cast

from harnesslog.normalize.events import TurnEnded
from harnesslog.normalize.frames import Asker
from harnesslog.normalize.openai.run import OpenAIRun
from harnesslog.normalize.openai.tools import Ask
from harnesslog.normalize.openai.wire import Echo, Request, parsed


@dataclass(eq=False)
class Pause:
    run: OpenAIRun
    request: Request
    origin: object
    response_id: str | None
    asks: list[Ask]
    ending: TurnEnded  # the run's, should no output come
    answered: bool = False


class Pauses:
    def __init__(self) -> None:
        self._by_call: dict[str, dict[Pause, Ask]] = defaultdict(dict)

    def add(self, pause: Pause) -> None:
        for ask in pause.asks:
            asks = self._by_call[ask.call_id]
            if asks.get(pause, ask).choice == ask.choice:  # of a choice's calls that share an id, the last
                asks[pause] = ask

    def remove(self, pause: Pause) -> None:
        for call_id in {ask.call_id for ask in pause.asks}:
            del self._by_call[call_id][pause]
            if not self._by_call[call_id]:
                del self._by_call[call_id]

    def answered_by(self, request: Request, origin: object) -> Pause | None:
        """Call ids decide. Where a server reuses them, the rest of the request tells the conversations apart."""
        fits: dict[Pause, tuple[bool, ...]] = {}
        for call_id in (item.call_id for item in request.items if item.call_id):
            echo = request.last_call(call_id)
            arguments = (echo.arguments, parsed(echo.arguments))
            for pause, ask in self._by_call.get(call_id, {}).items():
                if pause not in fits and (fit := _fit(request, echo, ask.arguments in arguments, pause, ask)):
                    fits[pause] = (not is_another_askers(pause, origin, has_prompt=False), *fit)
        best = max(fits.values(), default=None)
        equals = [pause for pause, fit in fits.items() if fit == best]
        if len(equals) > 1 and origin is not None:
            asker = cast(Asker, origin)
            return max(reversed(equals), key=lambda pause: (asker.likeness(pause.origin), not pause.run.settled))
        return equals[-1] if equals else None


def hands_over(pause: Pause, request: Request, prompt: str, origin: object) -> bool:
    """Whether a new run's prompt is what the paused run gave to a tool, as it is where that tool is an agent."""
    if origin is not None and not cast(Asker, origin).has_labels_of(pause.origin):
        return False
    given = [ask.arguments for ask in pause.asks if isinstance(ask.arguments, dict)]
    if request.prompt_mark == pause.request.prompt_mark:  # more likely the question asked again, than handed on
        return {"input": prompt} in given  # the Agents SDK's own form
    return any(prompt in arguments.values() for arguments in given)


def is_another_askers(pause: Pause, origin: object, *, has_prompt: bool) -> bool:
    """Whether a request that brings a paused run's outputs must still be a run of its own.

    Frameworks send the last answer's tool output along with the next question, which may be another user's. Outputs
    alone may come from a thread that is in no scope.
    """
    if origin is None or pause.origin is None:
        return False
    asker, earlier = cast(Asker, origin), cast(Asker, pause.origin)
    return not asker.has_labels_of(earlier) if has_prompt else asker.user not in (None, earlier.user)


def _fit(request: Request, echo: Echo, same_arguments: bool, pause: Pause, ask: Ask) -> tuple[bool, ...] | None:
    """None if the request belongs to another conversation."""
    earlier = pause.request
    if request.previous_response_id not in (None, pause.response_id, earlier.previous_response_id):
        return None
    if request.conversation != earlier.conversation and request.conversation and earlier.conversation:
        return None
    same_prompt = request.earlier_prompt_mark == earlier.prompt_mark
    follows = request.previous_response_id is not None and request.previous_response_id == pause.response_id
    # A program may rewrite the arguments or trim the history, but with both changed only the id would be left.
    if echo.name and not follows and not (same_prompt or (same_arguments and echo.name == ask.name)):
        return None
    return follows, same_prompt, same_arguments, request.earlier_last_mark == earlier.last_mark

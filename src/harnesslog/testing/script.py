"""The steps that a scripted model serves. The same script reads alike for every API."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Json = dict[str, Any]


@dataclass(frozen=True)
class Tokens:
    """Counts in the record's terms: input includes both cache counts, and output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cache_write_1h_tokens: int = 0  # The part of the cache writes that is kept for an hour. Only Claude's API has it.

    def __post_init__(self) -> None:
        if min(vars(self).values()) < 0:
            raise ValueError(f"token counts cannot be negative: {self}")
        if self.cache_read_tokens + self.cache_write_tokens > self.input_tokens:
            raise ValueError(f"input_tokens includes the cache counts, so it cannot be less than their sum: {self}")
        if self.cache_write_1h_tokens > self.cache_write_tokens:
            raise ValueError(f"cache_write_tokens includes cache_write_1h_tokens, so it cannot be less: {self}")
        if self.reasoning_tokens > self.output_tokens:
            raise ValueError(f"output_tokens includes reasoning_tokens, so it cannot be less: {self}")

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(**{name: count + getattr(other, name) for name, count in vars(self).items()})


@dataclass(frozen=True)
class Thinking:
    """A piece of visible reasoning."""

    text: str


@dataclass(frozen=True)
class Tool:
    """A tool call. Text for `arguments` calls one of OpenAI's free-form tools, such as Codex's `apply_patch`."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    id: str | None = None
    namespace: str | None = None


@dataclass(frozen=True)
class Shell:
    """A command, run by whichever shell tool the harness offers. `arguments` are further arguments of that tool."""

    command: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    id: str | None = None


# A string is text. A dict is a content block or an output item of the API itself, served as it is.
Block = str | Thinking | Tool | Shell | Json


@dataclass(frozen=True)
class Reply:
    """One model response, streamed if the request asks for that."""

    blocks: Sequence[Block]
    usage: Tokens | Literal["auto"] | None = "auto"  # None: the provider reports no usage
    stop_reason: Literal["max_tokens", "refusal"] | None = None
    fault: Literal["cut", "hang", "error"] | None = None  # strikes inside the last block
    error_code: str | None = None  # of the "error" fault
    model: str | None = None  # the model that claims to answer; the requested one by default
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0  # seconds before the first byte
    pace: float = 0  # seconds between events

    def __post_init__(self) -> None:
        if isinstance(self.blocks, str) or not all(
            isinstance(b, str | Thinking | Tool | Shell | dict) for b in self.blocks
        ):
            raise TypeError(f"a Reply takes a list of text, Thinking, Tool, Shell or dict, not {self.blocks!r}")
        if self.fault not in (None, "cut", "hang", "error"):
            raise ValueError(f"fault is 'cut', 'hang' or 'error', not {self.fault!r}")


@dataclass(frozen=True)
class HttpError:
    """An error response in the API's own format. `code` defaults to the usual one for the status."""

    status: int
    message: str = "Scripted error."
    code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0


@dataclass(frozen=True)
class Request:
    """What the model received."""

    path: str
    headers: Mapping[str, str]  # by lower-case name
    body: Json = field(repr=False)


@dataclass(frozen=True)
class Forever:
    """Answers this request of its lane and every later one with `step`."""

    step: "Step"


Step = str | Reply | HttpError | Forever | Callable[[Request], "Step"]
# A list is the script of the "main" lane.
Script = Sequence[Step] | Mapping[str, Sequence[Step]]


def say(text: str, **options: Any) -> Reply:
    """A reply of text alone. `options` are those of `Reply`."""
    return Reply([text], **options)


def call(
    name: str,
    arguments: Mapping[str, Any] | str | None = None,
    *,
    id: str | None = None,
    namespace: str | None = None,
    **options: Any,
) -> Reply:
    """A reply that calls one tool."""
    return Reply([Tool(name, {} if arguments is None else arguments, id, namespace)], **options)


def shell(command: str, arguments: Mapping[str, Any] | None = None, *, id: str | None = None, **options: Any) -> Reply:
    """A reply that runs one command."""
    return Reply([Shell(command, arguments or {}, id)], **options)


def lanes_of(script: Script) -> dict[str, Sequence[Step]]:
    """The script by lane, refusing anything that is not a step."""
    lanes = dict(script) if isinstance(script, Mapping) else {"main": script}
    for lane, steps in lanes.items():
        if isinstance(steps, str) or not isinstance(steps, Sequence):
            raise TypeError(f"the {lane} lane must be a list of steps, not {steps!r}")
        for step in steps:
            if not (isinstance(step, str | Reply | HttpError | Forever) or callable(step)):
                raise TypeError(f"{step!r} is not a step: use text, a Reply, an HttpError, Forever or a function")
    return lanes


def answer(step: Step, request: Request) -> Reply | HttpError:
    """What `step` answers to `request`."""
    if isinstance(step, Reply | HttpError):
        return step
    if isinstance(step, str):
        return say(step)
    if isinstance(step, Forever):
        return answer(step.step, request)
    if not callable(step):
        raise TypeError(f"a step's function returned {step!r}, which is not a step")
    return answer(step(request), request)

"""Finds the harness in a command line, and says what its arguments mean for recording it."""

import os
import pkgutil
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from harnesslog._log import report_once
from harnesslog.harnesses.link import Transcripts
from harnesslog.harnesses.registry import HARNESSES, Harness

Printed = Literal["stream", "result", "text"]  # JSON as it happens, JSON at the end, or neither

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_SET_VARIABLES = ("env", "sudo")


class CommandLine(NamedTuple):
    words: Sequence[str]  # the harness's own arguments
    env: Mapping[str, str]  # The variables of the harness's process.

    def has(self, *flags: str) -> bool:
        return any(word.partition("=")[0] in flags for word in self.words)

    def value(self, *flags: str) -> str | None:
        """Gives the value of whichever of these flags comes last."""
        found = None
        for word, following in pairwise([*self.words, None]):
            name, equals, attached = str(word).partition("=")
            if name in flags:
                found = attached if equals else following
        return found


class Launch(NamedTuple):
    """How to record a process that prints a stream. Each line that it prints becomes a `received` frame."""

    settings: Mapping[str, Any]  # for the `opened` frame
    transcripts: Transcripts | None = None
    normalizer: str | None = None  # `module:class`, where the stream is not what the SDK would get
    prompt: Any = None  # This message counts as sent, where nothing else would open the run.
    reads_prompts: bool = False  # each line of its input is a message


class CommandAdapter(ABC):
    @abstractmethod
    def is_headless(self, line: CommandLine) -> bool:
        """Whether these arguments start a run without a terminal."""

    def is_unmistakable(self, line: CommandLine) -> bool:
        """Whether the arguments alone identify the harness, as they must if a script of another name starts it."""
        return False

    @abstractmethod
    def prints(self, line: CommandLine) -> Printed: ...

    @abstractmethod
    def launch(self, line: CommandLine) -> Launch:
        """Called before the process starts, if it prints a stream."""


class Invocation(NamedTuple):
    harness: Harness
    adapter: CommandAdapter
    line: CommandLine


def find_invocation(words: Sequence[str], env: Mapping[str, str], only: Harness | None = None) -> Invocation | None:
    """The harness may be started through `npx`, `env`, `sudo` or a script that passes its arguments on.

    A user, a folder or a prompt may have a harness's name too, so a name counts most if its own arguments follow it.
    """
    harnesses = [only] if only else HARNESSES.values()
    named = [(at, each) for at, word in enumerate(words) for each in harnesses if _is_program(word, each)]

    def invoked(at: int, harness: Harness, end: int | None = None) -> Iterator[Invocation]:
        if adapter := _adapter(harness):
            yield Invocation(harness, adapter, CommandLine(words[at + 1 : end], {**env, **_assigned(words[:at])}))

    def likeliest_first() -> Iterator[Invocation]:
        for at, harness in named:
            # A later harness's name ends this one's arguments, unless the later name alone looks like a flag's value.
            later = (end for end, _ in named if end > at and _follows_flag(words, end) <= _follows_flag(words, at))
            end = next(later, None)
            if at == 0 or any(_asked(each.adapter.is_headless, each.line) for each in invoked(at, harness, end)):
                yield from invoked(at, harness)
        first = next((at for at, word in enumerate(words) if not _sets_variables(word)), 0)
        for harness in harnesses:
            for each in invoked(first, harness):
                if only or _asked(each.adapter.is_unmistakable, each.line):
                    yield each
        for at, harness in named:
            yield from invoked(at, harness)

    return next(likeliest_first(), None)


def _is_program(word: str, harness: Harness) -> bool:
    if not harness.command or word.startswith("-") or _ASSIGNMENT.match(word):
        return False
    return _program(word) in harness.command.programs


def _program(word: str) -> str:
    return os.path.splitext(os.path.basename(word).partition("@")[0])[0]


def _follows_flag(words: Sequence[str], at: int) -> bool:
    return at > 0 and words[at - 1].startswith("-") and words[at - 1] != "--"


def _sets_variables(word: str) -> bool:
    return _program(word) in _SET_VARIABLES or _ASSIGNMENT.match(word) is not None


def _assigned(before: Sequence[str]) -> dict[str, str]:
    """The variables that the words before the program set for it."""
    start = next((at for at, word in enumerate(before) if _program(word) in _SET_VARIABLES), len(before))
    return dict(word.split("=", 1) for word in before[start:] if _ASSIGNMENT.match(word))


def _asked(question: Callable[[CommandLine], bool], line: CommandLine) -> bool:
    try:
        return question(line)
    except Exception as error:
        report_once("asking a harness about a command line", error, is_loss=False)
        return False


def _adapter(harness: Harness) -> CommandAdapter | None:
    try:
        return pkgutil.resolve_name(harness.command.adapter)() if harness.command else None
    except Exception as error:
        report_once(f"loading the command part of the harness {harness.name}", error, is_loss=False)
        return None

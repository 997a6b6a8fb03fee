"""What a harness's command line says about how it can be recorded."""

import os
from collections.abc import Sequence
from typing import Literal, NamedTuple

_PROGRAMS = {"claude": "claude", "claude-code": "claude", "codex": "codex"}


class CommandLine(NamedTuple):
    words: Sequence[str]

    @property
    def harness(self) -> str | None:
        """It may be started through `npx`, `timeout` or a script that passes its arguments on."""
        for word in self.words:
            name = os.path.splitext(os.path.basename(word).partition("@")[0])[0]
            if name in _PROGRAMS:
                return _PROGRAMS[name]
        if self.value("--output-format") == "stream-json":
            return "claude"
        return "codex" if self.has("exec") and self.has("--json") else None

    @property
    def output(self) -> Literal["stream", "result", "text"]:
        if self.harness == "codex":
            return "stream" if self.has("--json", "--experimental-json") else "text"
        asked = self.value("--output-format")
        return "stream" if asked == "stream-json" else "result" if asked == "json" else "text"

    def has(self, *flags: str) -> bool:
        return any(word.partition("=")[0] in flags for word in self.words)

    def value(self, *flags: str) -> str | None:
        """That of the last of these flags."""
        found = None
        for word, following in zip(self.words, [*self.words[1:], None], strict=True):
            name, equals, attached = word.partition("=")
            if name in flags:
                found = attached if equals else following
        return found

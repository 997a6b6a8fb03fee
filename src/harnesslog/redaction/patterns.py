"""Runs the rules that find secrets, over UTF-8.

RE2 never backtracks, and one pass says which rules may match at all. Each of those is then searched alone, so a match
that is turned down cannot hide another rule's. To keep repeated searches linear, no rule may read far past its own
next start and then fail.

The automaton of the first pass has a state for each way in which its patterns can be partly matched at once, and it
gets slow as it grows. So a rule that reads on through ordinary text gives that pass a short sign instead.
"""

from collections.abc import Iterator
from typing import Any

import re2  # type: ignore[import-untyped]

from harnesslog._forks import PerProcess
from harnesslog.redaction import addresses, commands, named, nearby, shapes
from harnesslog.redaction.syntax import Span

_RULES = [*shapes.RULES, *addresses.RULES, *named.RULES, *commands.RULES, *nearby.RULES]
_SIGNS = list(dict.fromkeys(sign for rule in _RULES for sign in rule.signs))
_RULES_BY_SIGN = [[rule for rule in _RULES if sign in rule.signs] for sign in _SIGNS]
_PIECE = 8000


class _Compiled:
    def __init__(self) -> None:
        self._options = re2.Options()
        self._options.encoding = re2.Options.Encoding.LATIN1
        self._options.log_errors = False
        self._options.max_mem = 32 * 2**20
        re2.purge()  # or a child would get its parent's patterns from the cache
        self._patterns: dict[str, Any] = {}
        self.signs = re2.Set.SearchSet(self._options)
        for sign in _SIGNS:
            self.signs.Add(sign.encode())
        self.signs.Compile()

    def pattern(self, source: str) -> Any:
        """Most rules are never needed in a process, so each is compiled when it first is."""
        if source not in self._patterns:
            self._patterns[source] = re2.compile(source.encode(), self._options)
        return self._patterns[source]


# RE2 holds a lock while it searches, so a forked child cannot use patterns that its parent's threads were using.
_compiled = PerProcess(_Compiled)


def find_secrets(data: bytes) -> Iterator[Span]:
    """Where the secrets are, in no order. None of them reaches across a NUL byte, which may so join many texts."""
    compiled = _compiled.get()
    offset, view = 0, memoryview(data)
    while offset < len(data):
        # A few texts at a time, so that a sign in one of them does not send its rules over all the others.
        limit = data.find(b"\0", offset + _PIECE) + 1 or len(data)
        if found := compiled.signs.Match(view[offset:limit]):
            piece = data[offset:limit]
            for rule in {rule for index in found for rule in _RULES_BY_SIGN[index]}:
                for start, end in rule.find(compiled.pattern(rule.source), piece):
                    yield offset + start, offset + end
        offset = limit

"""Splits a shell script into its simple commands. What it cannot follow is marked as conditional."""

import re
import shlex
from dataclasses import dataclass, field

_TOKEN = re.compile(
    r"""[ \t\r]+|\\\n|\#[^\n]*
    |<<-?[ \t]*(?P<quote>['"\\]?)(?P<heredoc>[\w.-]+)['"]?
    |(?P<redirect>\d*(?:<<<|&>>?|[<>]&|>>|>\||[<>](?!\()))
    |(?P<bracket>[$<>]?\(|[)`]|[{}](?![^\s;&|)]))
    |(?P<joint>&&|\|\||;;|[;&|\n])
    |(?P<word>(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|\$(?!\()|[^\s;&|()<>`'"\\$])+|.)""",
    re.VERBOSE | re.DOTALL,
)
_SUBSTITUTION = re.compile(r"\$\(|`")
_TAKEN_AS_IT_IS = re.compile(r"""'[^']*'|\\.|("(?:[^"\\]|\\.)*")""", re.DOTALL)
_QUOTED_DOCUMENT = re.compile(r"\$\(cat <<-?\s*'(\w+)'\n.*?\n\s*\1\b", re.DOTALL)  # how agents write a commit message
_ASSIGNMENT = re.compile(r"\w+=")
_TESTS = frozenset({"if", "while", "until"})
_BRANCHES = _TESTS | {"for", "case", "function"}
_ENDS = frozenset({"fi", "done", "esac"})
_KEYWORDS = _BRANCHES | _ENDS | {"then", "elif", "else", "do", "!"}


@dataclass
class Command:
    joint: str  # the operator before it
    is_conditional: bool  # in a branch, a loop or a function
    words: list[str] = field(default_factory=list)  # without variables before them, and redirections
    fed: list[str] = field(default_factory=list)  # here-documents, and the targets of redirections
    expanded: list[str] = field(default_factory=list)  # quoted texts with a command substitution in them


def commands_in(script: str) -> list[Command]:
    return [command for command in _Reader(script).read() if command.words or command.expanded]


class _Reader:
    def __init__(self, script: str) -> None:
        self._script = script
        self._position = 0
        self._depth = 0  # of the branches, loops and functions that are open
        self._current = Command("", False)
        self._commands = [self._current]
        self._open: list[tuple[str, Command, int]] = []  # each bracket, with the command and the depth outside it
        self._heredocs: list[tuple[Command, str, bool]] = []

    def read(self) -> list[Command]:
        is_target = False
        while token := _TOKEN.match(self._script, self._position):
            self._position = token.end()
            if token["heredoc"]:
                self._heredocs.append((self._current, token["heredoc"], not token["quote"]))
            elif token["bracket"]:
                self._bracket(token["bracket"])
            elif token["joint"]:
                self._join(token["joint"])
            elif token["word"]:
                self._word(token["word"], is_target)
            is_target = bool(token["redirect"] or (is_target and token.lastgroup is None))
        return self._commands

    def _begin(self, joint: str) -> None:
        self._current = Command(joint, self._depth > 0)
        self._commands.append(self._current)

    def _join(self, joint: str) -> None:
        while joint == "\n" and self._heredocs:
            reader, mark, expands = self._heredocs.pop(0)
            end = re.compile(rf"^\t*{re.escape(mark)}\r?$|\Z", re.MULTILINE).search(self._script, self._position)
            assert end
            reader.fed.append(body := self._script[self._position : end.start()])
            reader.expanded += [body] if expands and _SUBSTITUTION.search(body) else []
            self._position = end.end()
        goes_on = joint == "\n" and not self._current.words and self._current.joint in ("&&", "||", "|")
        self._begin(self._current.joint if goes_on else joint)

    def _bracket(self, bracket: str) -> None:
        outer = self._current
        if bracket in ("{", "}") and outer.words and not outer.is_conditional:
            outer.words.append(bracket)
        elif bracket in (")", "}") or (bracket == "`" and self._open and self._open[-1][0] == "`"):
            opening, outer, self._depth = self._open.pop() if self._open else ("(", outer, self._depth)
            if opening in ("(", "{"):
                self._begin("")
                self._current.is_conditional |= outer.is_conditional
            else:
                outer.words += ["$_"] if outer.words else []  # whatever the substitution printed
                self._current = outer
        else:
            outer.is_conditional |= bracket == "(" and bool(outer.words)  # it defines a function
            self._open.append((bracket, outer, self._depth))
            self._depth += outer.is_conditional or outer.joint in ("&&", "||")
            self._begin("" if outer.words else outer.joint)

    def _word(self, raw: str, is_target: bool) -> None:
        command = self._current
        if _SUBSTITUTION.search(_TAKEN_AS_IT_IS.sub(lambda found: found[1] or "", raw)):
            command.expanded.append(_QUOTED_DOCUMENT.sub("", raw))
        self._depth += raw in ("'", '"')  # never closed
        if is_target:
            command.fed.append(_unquoted(raw))
        elif command.words or not (raw in _KEYWORDS or _ASSIGNMENT.match(raw)):
            command.words.append(_unquoted(raw))
        elif raw in _KEYWORDS:
            self._depth += (raw in _BRANCHES) - (raw in _ENDS)
            command.is_conditional = self._depth > (raw in _TESTS)


def _unquoted(word: str) -> str:
    try:
        return "".join(shlex.split(word))
    except ValueError:
        return word

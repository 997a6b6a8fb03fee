"""Decides whether a shell script runs a command.

That cannot always be known, so there are two answers. `runs` is true only if the script plainly runs the command, and
`may_run` is true whenever it might.
"""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from glob import escape
from itertools import dropwhile, pairwise

from harnesslog.redaction.values import MASK
from harnesslog.testing.acts.syntax import commands_in

_PIECE = re.compile(r"[^\s;&|()<>`'\"\\,\[\]{}=$]+")
_VARIABLE = re.compile(r"\$(?:\w+|\{\w+\}|[@*])")
_SHORT_OPTIONS = re.compile(r"-[a-zA-Z]+")
_SHELL = re.compile(r"(?:ba|da|z|k)?sh")
_INTERPRETER = re.compile(rf"{_SHELL.pattern}|python[\d.]*|node|perl|ruby|php|pwsh|eval|ssh|su|watch|xargs|awk|trap")
_WRAPPER = re.compile(
    rf"{_SHELL.pattern}|python[\d.]*|sudo|env|time|timeout|nice|nohup|exec|command|source|\.|npx|uvx|uv|poetry"
)
_LEAVES = frozenset({"exit", "return", "exec"})
# The arguments of these programs are data, even if one of them names a program.
_INERT = frozenset(
    {"echo", "printf", "cat", "grep", "rg", "ls", "head", "tail", "which", "man", "test", "[", "git", "pip"}
)
_DEEPEST = 8


def words_of(command: str) -> list[str]:
    """Splits the command that a test asks about into words. Raises unless it is one simple command."""
    commands = commands_in(command)
    if len(commands) != 1 or not commands[0].words or commands[0].fed:
        raise ValueError(f"{command!r} is not one command with arguments alone, such as 'git push'. Give a re.Pattern.")
    return commands[0].words


def runs(script: str, wanted: Sequence[str], succeeded: bool, depth: int = 0) -> bool:
    """Whether a script that was started is sure to have reached the command."""
    commands = commands_in(script)
    last_list = max((n for n, each in enumerate(commands) if each.joint in (";", "\n", "&", "||")), default=0)
    is_reached, may_have_left, before = True, False, [""]
    for number, command in enumerate(commands):
        # A script's exit code is that of its last `&&` chain, which succeeds only if every command in it ran.
        vouched = succeeded and number >= last_list and commands[last_list].joint != "||"
        if command.joint == "&&":
            is_reached = vouched or (is_reached and before[0] in ("cd", "export", "source", ".", ""))
        elif command.joint in ("||", ";", "\n", "&"):
            is_reached = command.joint != "||"
        if is_reached and not (command.is_conditional or may_have_left):
            inner = _script_in(command.words) if depth < _DEEPEST else None
            if any(_is(words, wanted) for words in _unwrapped(command.words)):
                return True
            if inner and runs(inner, wanted, vouched and number == len(commands) - 1, depth + 1):
                return True
        before = command.words or [""]
        may_have_left |= before[0] in _LEAVES or (before[0] == "set" and not succeeded)
    return False


def may_run(script: str, wanted: Sequence[str], depth: int = 0) -> bool:
    """Whether the command appears anywhere in the script, other than as plain data."""
    for command in commands_in(script):
        words = command.words
        if any(mentions(text, wanted) for text in command.expanded):
            return True
        if not words:
            continue
        starts = range(1 if _name(words[0]) in _INERT else len(words))
        programs = [start for start in starts if _name(words[start]) == _name(wanted[0])]
        if programs and _may_be(words[programs[0] :], wanted):
            return True
        if (inner := _script_in(words)) and depth < _DEEPEST:
            if may_run(inner, wanted, depth + 1):
                return True
        elif any(_INTERPRETER.fullmatch(_name(words[start])) for start in starts):
            code = script if command.joint == "|" else " ".join([*words, *command.fed])
            if mentions(code, wanted):
                return True
        named = words if _name(words[0]) == _name(wanted[0]) else words[:1]
        is_made_up = any(_VARIABLE.fullmatch(word) for word in named)
        if is_made_up and mentions(script, wanted):
            return True
    return False


def mentions(code: str, wanted: Sequence[str]) -> bool:
    """Whether the code has all the command's words. This is the best we can do for a language that we cannot parse."""
    pieces = set(_PIECE.findall(code.replace("\\n", " ")))
    return {*_PIECE.findall(" ".join([_name(wanted[0]), *wanted[1:]]))} <= pieces | {*map(_name, pieces)}


def _name(program: str) -> str:
    return program.rpartition("/")[2]


def _unwrapped(words: list[str]) -> Iterator[list[str]]:
    """Yields the command, and then each command that it wraps. For `sudo make`, that is `sudo make` and `make`."""
    while words:
        yield words
        name = _name(words[0])
        only_looks = (name == "command" and words[1:2] in (["-v"], ["-V"])) or (
            name.endswith("sh") and "-n" in words[:2]
        )
        if only_looks or not _WRAPPER.fullmatch(name) or words[1:2] == ["-c"]:
            return
        words = list(dropwhile(lambda word: re.match(r"-|\w+=|[\d.]+[smh]?$|run$", word), words[1:]))


def _script_in(words: list[str]) -> str | None:
    for each in _unwrapped(words):
        if _SHELL.fullmatch(_name(each[0])):
            return next((after for word, after in pairwise(each) if re.fullmatch(r"-\w*c", word)), None)
    return None


def _is(words: list[str], wanted: Sequence[str]) -> bool:
    """Whether the words are surely the wanted command.

    Only options and their values may come before its first argument, so `git stash push` is not `git push`.
    """
    first = next((word for word in wanted[1:2] if not word.startswith("-")), None)
    if not _may_be(words, wanted, masks=False):
        return False
    for before, word in pairwise(words):
        if first is None or _same(word, first, masks=False):
            break
        if not (word.startswith("-") or (before.startswith("-") and "=" not in before)):
            return False
    return True


def _may_be(words: list[str], wanted: Sequence[str], masks: bool = True) -> bool:
    """Whether the words have the same program, the wanted options anywhere, and the other wanted words in order."""
    if _name(words[0]) != _name(wanted[0]):
        return False
    letters = {letter for word in words if _SHORT_OPTIONS.fullmatch(word) for letter in word}
    rest = iter(words[1:])
    for want in wanted[1:]:
        if _SHORT_OPTIONS.fullmatch(want):
            found = letters.issuperset(want)
        elif want.startswith("-"):
            found = any(_same(word, want, masks) or word.startswith(f"{want}=") for word in words)
        else:
            found = any(_same(word, want, masks) for word in rest)
        if not found:
            return False
    return True


def _same(word: str, want: str, masks: bool) -> bool:
    if masks and MASK in word:
        return fnmatchcase(want, "*".join(map(escape, word.split(MASK))))
    return word.removeprefix("./").rstrip("/") == want.removeprefix("./").rstrip("/")

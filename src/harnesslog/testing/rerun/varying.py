"""Finds the text that differs in every replay and means nothing: times, ids, ports and folders. No I/O."""

import re
from collections.abc import Iterable, Mapping
from os.path import basename
from typing import Any

from harnesslog.analysis.stable import API_ID, END_OF_NAME, LOOPBACK_PORT, UUID, slug
from harnesslog.testing.cassette.places import change_texts, is_particular

_SHORTEST_QUOTED_ID = 4  # A shorter id could be any number in a text.
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DAY = "(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)"
_CLOCK = r"\d\d?:\d\d:\d\d(?:[.,]\d+)?(?: ?[AP]M)?(?:Z| ?[+-]\d\d:?\d\d| (?:UTC|GMT|[A-Z]{1,2}[SD]?T)\b)?"
_UNIT = r"(?:[nµum]?s|m?secs?|(?:milli)?seconds?)"
_TIMES = (
    rf"\d{{4}}[-/]\d\d[-/]\d\d[T _](?:{_CLOCK}|\d\d-\d\d-\d\d|\d\d:\d\d)",
    rf"\b{_DAY},? +(?:{_MONTH} +\d\d?|\d\d? {_MONTH})(?: \d{{4}})? {_CLOCK}(?: \d{{4}})?(?: [+-]\d{{4}})?",
    rf"\b(?:{_MONTH} +\d\d?|\d\d? {_MONTH}) +(?:{_CLOCK}|\d\d:\d\d)",
    rf"\b\d\d/{_MONTH}/\d{{4}}[ :]{_CLOCK}",
    rf"(?<![\w:.]){_CLOCK}(?![\w:])",
    # A bare "30s" is as likely to be a setting, so a whole number counts only after a word such as "took".
    rf"(?<![\w.])(?:\d+m ?)?\d+\.\d+ ?{_UNIT}\b",
    rf"(?:(?<=\bin )|(?<=\b[Tt]ook )|(?<=\bafter )|(?<=\b[Tt]ime[ =])|(?<=\b[Tt]ime: )|(?<=\b[Ee]lapsed: )"
    rf"|(?<=\b[Dd]uration: )|(?<=\())(?:\d+m ?)?\d+ ?{_UNIT}\b",
    r"\b\d+ (?:second|minute|hour|day|week|month|year)s? ago\b",
)
_DATE_OR_EPOCH = re.compile(r"\b\d{4}-\d\d-\d\d\b|(?<![\w.])(\d{10})(?:\d{3}|\d{6}|\d{9}|\.\d+)?(?!\w)")
# A short hash may be all digits or all letters, and is then recognized by what stands around it.
_COMMIT = (
    r"\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,40}\b|\b[0-9a-f]{7,12}(?=\])"
    r"|(?:(?<![^\n])|(?<=\bat )|(?<=\.\.)|(?<=\bindex )|(?<=\"output\":\"))[0-9a-f]{7,12}\b"
)
_PATH_START = r"(?<![\w./-])"
_SPECIAL = re.compile(r"[^\w/.@+,:=%~-]")  # A shell gives these characters a special meaning.
_MADE_UP = re.compile(r"\w{8}\Z|(?<=[-._])\w{6,}\Z")
_HOME = re.compile(r"/(?:home|Users)/[\w.-]+")
_OF_A_TOOL = re.compile(rf"{UUID}|/pytest-")
_SECONDS_OF_SLACK = 24 * 3600  # a tool may keep another time zone


class Varying:
    def __init__(self, temporary: str, ids: Iterable[str], figures: Iterable[str]) -> None:
        """`ids` and `figures` are patterns for the text that comes before an id, and before a figure."""
        kinds = {
            # A harness files a session's things under its id, wherever its home is.
            "folder": rf"{_PATH_START}(?:/[\w.@+-]+)+?/{UUID}|{temporary}|{_PATH_START}/(?:home|Users)/[\w.-]+",
            "time": "|".join(_TIMES),
            "port": rf"{LOOPBACK_PORT}|(?:(?<=0\.0\.0\.0:)|(?<=\.[01]', )|"
            r"(?<=\b[Pp]ort[ =])|(?<=\b[Pp]ort: ))[3-6]\d{4}\b",
            "id": rf"{UUID}|{API_ID}|(?<=\bat )0x[0-9a-f]{{8,16}}\b|(?<=/)tmp(?:\.\w{{10}}|\w{{8}})\b"
            r"|(?<=/tmp/)\w+\.[^\W_]{6}\b(?!\.)",
        }
        before_id = "|".join([*ids, r"\b(?:pid|PID)(?:[ =]|: )(?=\d)"])
        led = rf"(?P<lead>{before_id})(?P<made_up>[\w-]+)|(?P<word>{'|'.join(figures) or '(?!)'})(?P<figure>[\w.-]+)"
        pattern = "|".join([led, *(f"(?P<{kind}>{text})" for kind, text in kinds.items())])
        self._patterns = {False: re.compile(pattern), True: re.compile(f"{pattern}|(?P<commit>{_COMMIT})")}
        self._folders = _Renames()
        self._ids = _Renames()
        self._periods: list[tuple[float, float, set[str]]] = []

    def move(self, old: str | None, new: str | None) -> None:
        """Notes that the recorded folder `old` is the folder `new` in this replay."""
        if old and new and is_particular(old):
            self._folders.add({old: new} | ({slug(old): slug(new)} if old.count("/") != 1 else {}))

    def rename(self, ids: Mapping[str, str]) -> None:
        self._ids.add(ids)

    def add_period(self, start: float, end: float, days: Iterable[str]) -> None:
        """Adds a period, such as that of the recording.

        A bare date or epoch time is ignored only if it falls in one.
        """
        self._periods.append((start - _SECONDS_OF_SLACK, end + _SECONDS_OF_SLACK, set(days)))

    def now(self, recorded: Any) -> Any:
        """A recorded value with this replay's folders and ids."""
        if isinstance(recorded, dict):
            return {self.now(key): self._field(key, item) for key, item in recorded.items()}
        if isinstance(recorded, list):
            return [self.now(item) for item in recorded]
        return self._ids.apply(self._folders.apply(recorded)) if isinstance(recorded, str) else recorded

    def learn(self, recorded: str, live: str, commits: bool = False) -> None:
        """Pairs the ids, ports and folders of two texts, if both have the same kinds of them in the same order."""
        old, new = (
            list(self._patterns[commits].finditer(_in_lines(text))) for text in (self._folders.apply(recorded), live)
        )
        if [found.lastgroup for found in old] == [found.lastgroup for found in new]:
            pairs = ((kind, one, two) for one, two in zip(old, new, strict=True) if (kind := one.lastgroup))
            self.rename({one[kind]: two[kind] for kind, one, two in pairs if _is_twin(kind, one[kind], two[kind])})

    def breaks(self, command: str) -> str | None:
        """Returns a live folder that a shell would misread if it were put into this recorded command."""
        for old, new in self._folders.names.items():
            if "/" in old and (special := set(_SPECIAL.findall(new)) - set(old)):
                quoted = "(?<![\"'])" if special == {" "} else ""
                if re.search(quoted + re.escape(old) + END_OF_NAME, command):
                    return new
        return None

    def blanked(self, value: Any, commits: bool = False) -> Any:
        """Replaces the text that varies by placeholders. With `commits`, that includes words that look like a hash."""

        def name(found: re.Match[str]) -> str:
            return f"{found['lead'] or found['word'] or ''}«{found.lastgroup}»"

        return change_texts(
            value, lambda text: _DATE_OR_EPOCH.sub(self._date, self._patterns[commits].sub(name, _in_lines(text)))
        )

    def _field(self, key: str, value: Any) -> Any:
        if key.endswith("_id") and isinstance(value, str | int) and (new := self._ids.names.get(str(value))):
            return int(new) if isinstance(value, int) and new.isdecimal() else new
        return self.now(value)

    def _date(self, found: re.Match[str]) -> str:
        is_now = any(
            start <= int(found[1]) <= end if found[1] else found[0] in days for start, end, days in self._periods
        )
        return "«time»" if is_now else found[0]


def _is_twin(kind: str, old: str, new: str) -> bool:
    """Whether the live value may replace the recorded one in later commands.

    A wrong pair would send a command to another folder, so two folders have to look as if they were made the same way.
    """
    if kind != "folder":
        return kind not in ("time", "figure")
    stems = [_MADE_UP.sub("", basename(each)) for each in (old, new)]
    is_of_one_template = stems[0] == stems[1] and len(basename(old)) == len(basename(new))
    return is_of_one_template or all(map(_HOME.fullmatch, (old, new))) or all(map(_OF_A_TOOL.search, (old, new)))


def _in_lines(text: str) -> str:
    """Adds a real newline or tab after each escaped one in JSON, so that its letter is not read as part of a word."""
    return text.replace("\\n", "\\n\n").replace("\\t", "\\t\t")


class _Renames:
    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        self._pattern: re.Pattern[str] | None = None

    def add(self, names: Mapping[str, str]) -> None:
        if news := {old: new for old, new in names.items() if self.names.get(old, old) != new}:
            self.names |= news
            quoted = sorted((old for old in self.names if len(old) >= _SHORTEST_QUOTED_ID), key=len, reverse=True)
            spellings = (re.escape(old) + (END_OF_NAME if "/" in old else r"(?![^\W_])") for old in quoted)
            self._pattern = re.compile(rf"(?:(?<![^\W_])|(?<=\\[nt]))(?:{'|'.join(spellings)})") if quoted else None

    def apply(self, text: str) -> str:
        return self._pattern.sub(lambda found: self.names[found[0]], text) if self._pattern else text

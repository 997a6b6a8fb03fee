"""Replaces the places that belong to one machine or one run: folders, ports and the host's name.

A recording has a «name» for each place, and a replay binds the names to its own places. A literal « is written «».
"""

import os
import re
import socket
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from harnesslog.analysis.stable import END_OF_NAME, LOOPBACK_PORT, UUID, slug
from harnesslog.redaction.values import MASK

_NAME = re.compile(r"«(\w*)(-slug)?»")
_HOLE = re.compile(rf"(«\w*(?:-slug)?»|{re.escape(MASK)})")
_UUID = re.compile(UUID)
_PORT = re.compile(LOOPBACK_PORT)
_LOWEST_PASSING_PORT = "32768"
_SHORTEST_HOST = 6
_MARKS_OF_A_PROJECT = ("pyproject.toml", "setup.py", "pytest.ini", ".git")
_CHECKOUT = "checkout"  # This label may be followed by a path inside the checkout.


def texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts(item)


def change_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(key): change_texts(item, change) for key, item in value.items()}
    return [change_texts(item, change) for item in value] if isinstance(value, list) else value


def checkout_of(path: Path) -> str | None:
    """The project that holds a cassette or a snapshot. It is the same from whichever folder the tests are run."""
    for folder in path.absolute().parents:
        if str(folder) in (os.path.expanduser("~"), tempfile.gettempdir(), "/tmp", folder.anchor):
            break
        if any(os.path.exists(folder / name) for name in _MARKS_OF_A_PROJECT):
            return str(folder)
    return None


def surroundings(
    own: Mapping[str, object], env: Mapping[str, str], temporary: re.Pattern[str], checkout: str | None
) -> dict[str, str]:
    """Returns the places around a connection, by label.

    Those are its own folders, those of this process, the temporary folders that hold them, and a local model's port.
    """
    process = {"project": os.getcwd(), "python": sys.executable, "venv": sys.prefix}
    process |= {"home": os.path.expanduser("~"), "temp": tempfile.gettempdir()}
    if checkout:
        process[_CHECKOUT] = checkout
        if Path(checkout) in Path.cwd().parents:
            process[f"{_CHECKOUT}/{Path.cwd().relative_to(checkout).as_posix()}"] = os.getcwd()
    folders = {label: os.path.abspath(str(path)) for label, path in {**own, **process}.items() if path}
    for label, path in list(folders.items()):
        if label in own and (found := temporary.match(path)):
            folders[f"{label}_root"] = found[0]
        if label in own and (real := os.path.realpath(path)) != path:
            folders[f"{label}_real"] = real
    if "cwd" in own and (around := checkout_of(Path(folders.get("cwd", "/"), ".git"))) not in (None, *folders.values()):
        folders["cwd_checkout"] = str(around)  # the agent works in a part of another project
    urls = {name: _PORT.search(value) for name, value in env.items() if name.endswith("_BASE_URL")}
    return folders | {f"port_{name}": found[0] for name, found in urls.items() if found}


def is_particular(folder: str) -> bool:
    """Whether the folder needs a placeholder. One such as /usr/local is the same on every machine, and does not."""
    return os.path.dirname(folder) != folder and folder not in ("/tmp", "/usr", "/usr/local")


def passing_ports(text: str) -> list[str]:
    """Returns the loopback ports in the text that the system assigned, and that will differ next time."""
    return [port for port in _PORT.findall(text) if len(port) == 5 and port >= _LOWEST_PASSING_PORT]


class Namer:
    """Replaces the places in a recording by «names»."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._pattern: re.Pattern[str] | None = None
        self.used: set[str] = set()
        self._ports: dict[str, str] = {}
        # A host name such as `ubuntu` identifies nobody and is an ordinary word too, so it is left in.
        if len(host := socket.gethostname()) >= _SHORTEST_HOST and not (host.isalpha() and host.islower()):
            self._names[host] = "host"

    def add(self, label: str, path: str) -> str | None:
        if path.isdigit():
            return self._ports.setdefault(path, f"port{len(self._ports) + 1}")
        if path not in self._names and is_particular(path):
            self._counts[label] += 1
            name = self._names[path] = label + (str(self._counts[label]) if self._counts[label] > 1 else "")
            if not _is_top_level(path):
                self._names.setdefault(slug(path), f"{name}-slug")
            self._pattern = None
        return self._names.get(path)

    def text(self, text: str) -> str:
        if self._pattern is None:
            spellings = [
                # In a slug, a dash stands for a slash, so a dash may follow the name.
                re.escape(old) + ("(?![a-zA-Z0-9])" if new.endswith("-slug") else END_OF_NAME)
                for old, new in sorted(self._names.items(), key=lambda item: -len(item[0]))
            ]
            self._pattern = re.compile("|".join(["«", *spellings]))
        return _PORT.sub(self._port, self._pattern.sub(self._name, text))

    def _port(self, match: re.Match[str]) -> str:
        if name := self._ports.get(match[0]):
            self.used.add(name)
        return f"«{name}»" if name else match[0]

    def _name(self, match: re.Match[str]) -> str:
        found = match[0]
        if found == "«":
            return "«»"
        name, before = self._names[found], match.string[: match.start()][-1:]
        # URL routes and the names of Codex's agents also begin with `/root` or `/app`, so check that it is a path.
        if _is_top_level(found) or name == "host":
            inside = re.compile(r"/[\w.-]+").match(match.string, match.end())
            is_path = os.path.exists(found + inside[0]) if inside else found != "/root"
            if before.isalnum() or not (is_path or name == "host"):
                return found
        self.used.add(name.removesuffix("-slug"))
        return f"«{name}»"


class Bindings:
    """Puts this run's places, and the ids that this run made up, into a recording."""

    def __init__(self, temporary: re.Pattern[str], ids: dict[str, str], places: Mapping[str, str]) -> None:
        self._temporary = temporary
        self.ids = ids
        self.places = dict(places)
        self._candidates: dict[str, list[str]] = {}

    def bind_folders(self, names: Mapping[str, str], folders: Mapping[str, str]) -> None:
        """Binds each recorded name to the live folder that has the same label.

        If several labels shared one folder in the recording, the first is used, unless the program's messages name
        another.
        """
        for label, name in names.items():
            base, _, inside = label.partition("/")
            if base in folders:
                candidates = self._candidates.setdefault(name, [])
                candidates.append(os.path.normpath(os.path.join(folders[base], inside)))
                self.places[name] = candidates[0]

    def fill(self, value: Any) -> Any:
        return change_texts(value, self.text)

    def text(self, text: str) -> str:
        text = self._with_ids(text)
        return _NAME.sub(self._place, text) if "«" in text else text

    def match(self, recorded: Any, live: Any) -> bool:
        """Whether the live value equals the recorded one, apart from places and secrets. If so, binds its «names»."""
        before = self.places.copy()
        if self.resolve(recorded, live) == live:
            return True
        self.places = before
        return False

    def resolve(self, recorded: Any, live: Any) -> Any:
        """The recorded value, with each text that matches the live one replaced by it."""
        if isinstance(recorded, dict) and isinstance(live, dict):
            return {self.text(key): self.resolve(item, live.get(self.text(key))) for key, item in recorded.items()}
        if isinstance(recorded, list) and isinstance(live, list) and len(recorded) == len(live):
            return [self.resolve(*pair) for pair in zip(recorded, live, strict=True)]
        if recorded == MASK or (isinstance(recorded, str) and isinstance(live, str) and self._fits(recorded, live)):
            return live
        return self.fill(recorded)

    def _fits(self, recorded: str, live: str) -> bool:
        first, *rest = _HOLE.split(self._with_ids(recorded))
        position = len(first)
        if not live.startswith(first):
            return False
        for index in range(0, len(rest), 2):
            hole, literal = rest[index : index + 2]
            if (end := self._end_of(hole, literal, live, position, index + 2 == len(rest))) is None:
                return False
            position = end + len(literal)
        return position == len(live)

    def _end_of(self, hole: str, literal: str, live: str, start: int, is_last: bool) -> int | None:
        name, known = hole.strip("«»"), self.text(hole)
        for place in (known, *self._candidates.get(name, ())):
            after = start + len(place)
            if live.startswith(place + literal, start) and (not is_last or after + len(literal) == len(live)):
                if place != known:
                    self.places[name] = place
                return after
        end = len(live) - len(literal) if is_last else live.find(literal, start) if literal else len(live)
        if end < start or not live.startswith(literal, end):
            return None
        found = live[start:end]
        if hole == MASK:  # Without the key, a program has a dummy or nothing in its place.
            return None if re.search(r"\s", found) else end
        if found.isdigit() if name.startswith("port") else name.isidentifier() and self._is_temporary(found):
            self.places[name] = found
            return end
        return None

    def _is_temporary(self, path: str) -> bool:
        return bool(self._temporary.fullmatch(path) or (self._temporary.match(path) and os.path.isdir(path)))

    def _with_ids(self, text: str) -> str:
        return _UUID.sub(lambda match: self.ids.get(match[0], match[0]), text) if self.ids else text

    def _place(self, match: re.Match[str]) -> str:
        name = match[1]
        if name in ("", "host"):
            return socket.gethostname() if name else "«"
        if name.startswith("port"):
            return self.places.get(name, "0")
        path = self.places.get(name) or os.path.join(tempfile.gettempdir(), name)
        return slug(path) if match[2] else path


def _is_top_level(path: str) -> bool:
    return path.startswith("/") and path.count("/") == 1

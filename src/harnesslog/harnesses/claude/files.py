"""Finds and follows a Claude process's transcripts."""

import json
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress

from harnesslog.harnesses.opening import shared
from harnesslog.harnesses.tail import Tail
from harnesslog.normalize.claude import MAIN, META
from harnesslog.normalize.frames import Frame

_SESSION_ID = re.compile(r"[\w-]+")
_TOTALS = b'{"type":"cost-state"'
_TOTALS_WITHIN = 1 << 20  # bytes from the end; a process writes its totals among its last rows


def projects_folder(env: Mapping[str, str], cwd: str) -> str:
    """Where a CLI with this environment keeps its transcripts."""
    home = env.get("USERPROFILE" if os.name == "nt" else "HOME") or os.path.expanduser("~")
    config = env.get("CLAUDE_CONFIG_DIR") or os.path.join(home, ".claude")
    return os.path.join(cwd, unicodedata.normalize("NFC", config), "projects")


def persists(env: Mapping[str, str]) -> bool:
    return not is_on(env, "CLAUDE_CODE_SKIP_PROMPT_HISTORY")


def is_on(env: Mapping[str, str], name: str) -> bool:
    return env.get(name, "").lower() in ("1", "true", "yes", "on")


def agent_files(transcript: str) -> Iterator[tuple[str, str]]:
    """The id and the path of each subagent of the session."""
    for folder, _, names in os.walk(os.path.join(transcript.removesuffix(".jsonl"), "subagents")):
        for name in names:
            if name.startswith("agent-") and name.endswith(".jsonl"):
                yield name.removeprefix("agent-").removesuffix(".jsonl"), os.path.join(folder, name)


def meta_frames(agent: str, path: str) -> list[Frame]:
    try:
        with open(path.removesuffix(".jsonl") + ".meta.json", "rb", opener=shared) as file:
            return [Frame("line", 0, file.read(), agent + META)]
    except OSError:  # older versions write none
        return []


class ClaudeFiles:
    """Implements `Transcripts`. A source is a session id."""

    def __init__(self, projects: str, cwd: str) -> None:
        self._projects = projects
        self._cwd = cwd
        self._sessions: dict[str, dict[str, Tail]] = {}

    def skip_history(self, session: str) -> None:
        """Passes over what a session that is being resumed already holds, so that its length costs us nothing."""
        for source, tail in self._tails(session).items():
            with suppress(OSError):
                tail.offset = _last_totals(tail.path) if source == MAIN else os.path.getsize(tail.path)

    def session_of(self, pid: int) -> str | None:
        """The session of a running CLI, for a caller who leaves before the stream has named it."""
        try:
            path = os.path.join(os.path.dirname(self._projects), "sessions", f"{pid}.json")
            with open(path, "rb", opener=shared) as file:
                return str(json.load(file)["sessionId"])
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def pin(self, session: str) -> None:
        for tail in self._tails(session).values():
            tail.pin()

    def read(self, source: str) -> Iterator[Frame]:
        for name, tail in self._tails(source).items():
            if name != MAIN and not tail.offset:
                yield from meta_frames(name, tail.path)
            yield from tail.read(name)
        for earlier in list(self._sessions)[:-2]:  # each `/clear` leaves one behind
            self._close(earlier)

    def close(self) -> None:
        for session in list(self._sessions):
            self._close(session)

    def _close(self, session: str) -> None:
        for tail in self._sessions.pop(session, {}).values():
            tail.close()

    def _tails(self, session: str) -> dict[str, Tail]:
        """The tap and the worker both come here, so each gets a copy."""
        if session not in self._sessions:
            if (path := self.find(session)) is None:
                return {}
            self._sessions.setdefault(session, {MAIN: Tail(path)})
        tails = self._sessions[session]
        for agent, path in agent_files(tails[MAIN].path):
            if agent not in tails:
                tails.setdefault(agent, Tail(path))
        return tails.copy()

    def find(self, session: str) -> str | None:
        if not _SESSION_ID.fullmatch(session):
            return None
        for project in self._project_names():
            if os.path.isfile(path := os.path.join(self._projects, project, session + ".jsonl")):
                return path
        return None

    def _project_names(self) -> Iterator[str]:
        yield re.sub(r"[^a-zA-Z0-9]", "-", os.path.realpath(self._cwd))
        # A long path is hashed, and a resumed session or a worktree may be filed under another folder.
        with suppress(OSError):
            yield from os.listdir(self._projects)


def _last_totals(path: str) -> int:
    """The offset of the row that holds the running totals, or 0 to have the whole file searched for it."""
    with open(path, "rb", opener=shared) as file:
        start = file.seek(max(os.fstat(file.fileno()).st_size - _TOTALS_WITHIN, 0))
        found = file.read().rfind(b"\n" + _TOTALS)
    return 0 if found < 0 else start + found + 1

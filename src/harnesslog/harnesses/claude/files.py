"""Finds and follows a Claude process's transcripts."""

import json
import os
import re
import sys
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from harnesslog.harnesses.opening import shared
from harnesslog.harnesses.tail import Tail, picked_lines
from harnesslog.normalize.claude import MAIN, META
from harnesslog.normalize.claude.entries import SETUP_ATTACHMENTS
from harnesslog.normalize.frames import Frame

_SESSION_ID = re.compile(r"[\w-]+")
_SKIP = "CLAUDE_CODE_SKIP_PROMPT_HISTORY"
_MANAGED = {
    "darwin": "/Library/Application Support/ClaudeCode/managed-settings.json",
    "win32": r"C:\Program Files\ClaudeCode\managed-settings.json",
}.get(sys.platform, "/etc/claude-code/managed-settings.json")
_TOTALS = b'{"type":"cost-state"'
_SETUP_ROW = re.compile(rf'"attachment":{{"type":"(?:{"|".join(SETUP_ATTACHMENTS)})"'.encode())
_TYPE_WITHIN = 300  # bytes from the start of a row
_TOTALS_WITHIN = 1 << 20  # bytes from the end; a process writes its totals among its last rows


def projects_folder(env: Mapping[str, str], cwd: str) -> str:
    """Where a CLI with this environment keeps its transcripts."""
    home = env.get("USERPROFILE" if os.name == "nt" else "HOME") or os.path.expanduser("~")
    config = env.get("CLAUDE_CONFIG_DIR") or os.path.join(home, ".claude")
    return os.path.join(cwd, unicodedata.normalize("NFC", config), "projects")


def with_settings(
    env: Mapping[str, str], cwd: str = ".", sources: Collection[str] | None = None, own: object = None
) -> dict[str, str]:
    """The CLI's variables, with those that its settings set: `own`, and the files of `sources`."""
    files = {
        "user": os.path.join(os.path.dirname(projects_folder(env, cwd)), "settings.json"),
        "project": os.path.join(cwd, ".claude", "settings.json"),
        "local": os.path.join(cwd, ".claude", "settings.local.json"),
    }
    merged = dict(env)
    for given in (*(path for name, path in files.items() if sources is None or name in sources), own, _MANAGED):
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):  # most set none, or are not there
            text = given if str(given).lstrip().startswith("{") else Path(cwd, str(given)).read_text("utf-8-sig")
            merged |= {name: str(value) for name, value in json.loads(str(text))["env"].items()}
    return merged


def persists(env: Mapping[str, str]) -> bool:
    """Whether the CLI saves transcripts."""
    return not is_on(env, _SKIP)


def is_on(env: Mapping[str, str], name: str) -> bool:
    return env.get(name, "").lower() in ("1", "true", "yes", "on")


def agent_files(transcript: str) -> Iterator[tuple[str, str]]:
    """The id and the path of each subagent of the session."""
    root = f"{transcript.removesuffix('.jsonl')}{os.sep}subagents"
    # Most sessions have none, and this is asked several times a second.
    for folder, _, names in os.walk(root) if os.access(root, os.F_OK) else ():
        for name in names:
            if name.startswith("agent-") and name.endswith(".jsonl"):
                yield name.removeprefix("agent-").removesuffix(".jsonl"), os.path.join(folder, name)


def meta_frames(agent: str, path: str) -> list[Frame]:
    """Its `.meta.json`, which older versions lack, and the workflow that it works for, which only its folder shows."""
    parent, folder = os.path.split(os.path.dirname(path))
    metas = [json.dumps({"workflow": folder}).encode()] if os.path.basename(parent) == "workflows" else []
    with suppress(OSError), open(path.removesuffix(".jsonl") + ".meta.json", "rb", opener=shared) as file:
        metas.append(file.read())
    return [Frame("line", 0, meta, agent + META) for meta in metas]


class ClaudeFiles:
    """Implements `Transcripts`. A source is a session id."""

    def __init__(self, projects: str, cwd: str) -> None:
        self._projects = projects
        self._cwd = cwd
        self._sessions: dict[str, dict[str, Tail]] = {}
        self._skipped: dict[str, int] = {}  # by session, the bytes that have yet to be searched for its set-up
        self._last_read = ""

    def skip_history(self, session: str) -> None:
        """Passes over what a session that is being resumed already holds, so that its length costs us little."""
        for source, tail in self._tails(session).items():
            with suppress(OSError):
                tail.offset = _last_totals(tail.path) if source == MAIN else os.path.getsize(tail.path)
                if source == MAIN:
                    self._skipped[session] = tail.offset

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
        self._last_read = source
        for name, tail in self._tails(source).items():
            if name == MAIN and (skipped := self._skipped.pop(source, 0)):
                yield from picked_lines(tail.path, skipped, _if_of_setup, MAIN)
            if name != MAIN and not tail.offset:
                yield from meta_frames(name, tail.path)
            yield from tail.read(name)
        for earlier in list(self._sessions)[:-2]:  # each `/clear` leaves one behind
            self._close(earlier)

    def has_news(self) -> bool:
        if (session := self._last_read) not in self._sessions:
            return True
        tails = self._sessions[session].copy()
        has_new_agent = any(agent not in tails for agent, _ in agent_files(tails[MAIN].path))
        return has_new_agent or any(tail.has_news() for tail in tails.values())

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
        # Entering or leaving a worktree moves the session's files to the folder of the new working directory.
        if not os.path.exists(tails[MAIN].path):
            tails[MAIN].path = self.find(session) or tails[MAIN].path
        for agent, path in agent_files(tails[MAIN].path):
            (tails.get(agent) or tails.setdefault(agent, Tail(path))).path = path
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


def _if_of_setup(line: bytes) -> bytes | None:
    """A process writes only what has changed of the set-up, so the rest is in the part that was passed over."""
    return line if _SETUP_ROW.search(line, 0, _TYPE_WITHIN) else None


def _last_totals(path: str) -> int:
    """The offset of the row that holds the running totals, or 0 to have the whole file searched for it."""
    with open(path, "rb", opener=shared) as file:
        start = file.seek(max(os.fstat(file.fileno()).st_size - _TOTALS_WITHIN, 0))
        found = file.read().rfind(b"\n" + _TOTALS)
    return 0 if found < 0 else start + found + 1

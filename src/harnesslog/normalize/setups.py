"""Gathers a session's set-up, which the harnesses tell piece by piece and only when it changes."""

import re
from collections.abc import Mapping
from hashlib import sha256
from typing import Any, TypedDict, Unpack

import msgspec

from harnesslog._text import well_formed
from harnesslog.record import ServerStatus, Setup

# What follows an address's host may be a credential, and so may what precedes it.
_ADDRESS = re.compile(r"(\b[a-z][a-z0-9+]*://)(?:[^\s/]*@)?([^\s/?#]*)[^\s\"'`)]*")
_LONGEST_ERROR = 2000


class Facts(TypedDict, total=False):
    """As in `Setup`."""

    instructions: str | None  # empty where there are known to be none
    instruction_files: Mapping[str, str] | None  # the hash of each, by name
    tools: list[str] | None
    skills: list[str] | None
    skill_hashes: Mapping[str, str] | None
    agents: list[str] | None
    agent_hashes: Mapping[str, str] | None
    option_hashes: Mapping[str, str] | None
    plugins: list[str] | None
    permission_mode: str | None
    sandbox: str | None
    effort: str | None
    context_window: int | None
    api_host: str | None


class SetupNotes:
    def __init__(self) -> None:
        self.facts = Facts()
        self.cwd: str | None = None
        self._servers: dict[str, tuple[ServerStatus, str | None]] | None = None
        self._setup: Setup | None = None

    def note(self, **facts: Unpack[Facts]) -> bool:
        """Returns whether anything is new. None changes nothing."""
        news: Any = {name: value for name, value in facts.items() if value not in (None, self.facts.get(name))}
        if news:
            self.facts.update(news)
            self._setup = None
        return bool(news)

    def replace(self, **facts: Unpack[Facts]) -> None:
        known: Any = {name: value for name, value in facts.items() if value is not None}
        if known != self.facts:
            self.facts, self._setup = known, None

    def note_servers(
        self, statuses: Mapping[str, ServerStatus], errors: Mapping[str, str] | None = None, *, are_all: bool = False
    ) -> bool:
        before = self._servers or {}
        servers = {} if are_all else before.copy()
        for name, status in statuses.items():
            earlier_status, error = before.get(name, (None, None))
            if errors and errors.get(name):
                error = _ADDRESS.sub(r"\1\2", errors[name][:_LONGEST_ERROR])
            elif earlier_status != status:
                error = None
            servers[name] = status, error
        if is_new := servers != self._servers:
            self._servers, self._setup = servers, None
        return is_new

    @property
    def setup(self) -> Setup | None:
        """Built once for all the runs that share it."""
        if self._setup is None and (self.facts or self._servers is not None):
            self._setup = Setup.model_validate(self._fields())
        return self._setup

    def _fields(self) -> dict[str, Any]:
        fields = {name: _in_order(value) for name, value in self.facts.items()}
        instructions = fields.pop("instructions", None)
        fields["instructions_hash"] = instructions and text_hash(instructions, self.cwd)
        window, servers = fields.pop("context_window", None), sorted((self._servers or {}).items())
        # Not knowing of any is taken for having none, since which of the two holds can depend on timing.
        lasting = {name: value for name, value in {**fields, "servers": [name for name, _ in servers]}.items() if value}
        fields["fingerprint"] = _hash(msgspec.json.encode(lasting, order="sorted"))
        if (files := fields.get("instruction_files")) is not None:
            fields["instruction_files"] = [{"name": name, "hash": digest} for name, digest in files.items()]
        if self._servers is not None:
            fields["mcp_servers"] = [{"name": name, "status": how, "error": why} for name, (how, why) in servers]
        return {**fields, "instructions": instructions or None, "context_window": window}


def text_hash(text: str, cwd: str | None = None) -> str:
    """The same in any folder, and with either kind of line break."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").strip()
    return _hash(well_formed(text.replace(cwd, "<cwd>") if cwd and len(cwd) > 1 else text).encode())


def file_name(path: str, cwd: str | None) -> str:
    """A name that holds no folder of the machine. A file above the working directory gets `../` for each level."""
    *folders, name = re.split(r"[/\\]", path)
    home = re.split(r"[/\\]", (cwd or "").rstrip("/\\"))
    if cwd and folders[: len(home)] == home:
        return "/".join([*folders[len(home) :], name])
    return "../" * (len(home) - len(folders)) + name if cwd and home[: len(folders)] == folders else name


def host_of(url: object) -> str | None:
    address = _ADDRESS.match(str(url).lower())
    return re.sub(r":\d*$", "", address[2]) or None if address else None


def _hash(data: bytes) -> str:
    return sha256(data).hexdigest()[:16]


def _in_order(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(sorted(value.items()))
    return sorted(set(value)) if isinstance(value, list) else value

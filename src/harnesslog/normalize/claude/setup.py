"""What a Claude run was given.

Three sources tell parts of it. The program's options hold for the whole process. The stream's `init` is whole, and of
one turn. The transcript's attachments say only what has changed since the last one, even if another process wrote that.

For example, a session is resumed with an edited CLAUDE.md. Its transcript names the three files of the first process,
and then that one alone with `changed`. The run's set-up has all three.
"""

import re
from typing import Any

import msgspec
from msgspec import Struct

from harnesslog.normalize.base import decode
from harnesslog.normalize.claude.rows import Params
from harnesslog.normalize.setups import Facts, SetupNotes, file_name, text_hash
from harnesslog.record import ServerStatus, Setup

_STATUSES: dict[object, ServerStatus] = {
    "connected": "connected",
    "failed": "failed",
    "needs-auth": "needs_auth",
    "disabled": "disabled",
}
_OF_THE_ACCOUNT = "claude.ai "  # connectors that a login offers, whether or not anybody has set them up
_SMALL_WINDOW = re.compile(r"claude-(?:3|(?:haiku|sonnet|opus)-4(?:-[0156])?(?!-\d\b))")


class Options(Struct):
    """What the tap has read from the program's options."""

    instructions: str | None = None  # empty if there are none
    keeps_prompt: bool = True  # a resumed session goes on with the prompt that it began with
    effort: str | None = None
    agent_hashes: dict[str, str] | None = None
    option_hashes: dict[str, str] | None = None
    api_host: str | None = None


class Named(Struct, omit_defaults=True):
    name: str
    status: str | None = None
    error: str | None = None
    path: str | None = None


class Init(Struct):
    tools: list[str] | None = None
    mcp_servers: list[Named] | None = None
    skills: list[str] | None = None
    agents: list[str] | None = None
    plugins: list[Named] | None = None
    permissionMode: str | None = None
    sandbox_enabled: bool | None = None


class File(Struct, omit_defaults=True):
    path: str
    type: str = "Project"
    content: str | None = None
    hash: str = ""  # our own field, which stands in for the content

    def __post_init__(self) -> None:
        self.hash, self.content = self.hash or text_hash(self.content or ""), None


class Change(Struct, omit_defaults=True):
    """An attachment without the harness's own prompts, so a cassette may hold it."""

    type: str
    changed: bool = False
    isInitial: bool = False
    files: list[File] = []
    removed: list[str] = []
    names: list[str] = []
    digests: list[str] = []
    systemPrompt: list[str] = []
    tools: list[Named] | None = None
    addedNames: list[str] = []
    removedNames: list[str] = []
    addedTypes: list[str] = []
    addedLines: list[str] = []  # in our own field, `digests`, from `__post_init__` on
    builtInTypes: list[str] = []
    removedTypes: list[str] = []
    failedMcpServers: list[Named] | None = None
    needsAuthMcpServers: list[str] = []
    pendingMcpServers: list[str] = []

    def __post_init__(self) -> None:
        if len(self.systemPrompt) > 1:  # the harness's own comes in many sections
            self.systemPrompt = []
        if self.addedTypes and self.addedLines:
            self.digests = list(map(text_hash, self.addedLines))
        self.addedLines = []


class _ChangeRow(Struct):
    attachment: Change


_CHANGE, _INIT = msgspec.json.Decoder(_ChangeRow), msgspec.json.Decoder(Init)


def change_in(line: bytes) -> Change | None:
    try:
        return decode(_CHANGE, line).attachment
    except msgspec.ValidationError:
        return None


def init_in(frame: bytes) -> Init | None:
    try:
        return decode(_INIT, frame)
    except msgspec.ValidationError:
        return None


class Given:
    """Of one process, or of one saved session."""

    def __init__(self) -> None:
        self.options = Options()
        self.revision = 0  # rises whenever `setup` may have changed
        self.windows: dict[str, int] = {}  # each model's context window, once a result has stated it
        self._notes = SetupNotes()
        self._has_long_context = False
        self._has_snapshot = False
        self._prompt: str | None = None
        self._facts = Facts()
        self._files: dict[str, File] | None = None
        self._skills: dict[str, str] | None = None
        self._agents: dict[str, str] | None = None
        self._tools: list[str] | None = None
        self._deferred: set[str] = set()
        self._troubled: dict[str, Named] | None = None  # the servers that have not connected

    def read(self, line: bytes) -> None:
        if (change := change_in(line)) is None:
            return
        self.revision += 1
        if change.type == "instructions":
            kept = (self._files or {}) if change.changed else {}
            self._files = {path: file for path, file in kept.items() if path not in change.removed}
            self._files |= {file.path: file for file in change.files}
        elif change.type == "skill_listing" and change.names:
            listed = _hashes(change.names, change.digests)
            self._skills = listed if change.isInitial else (self._skills or {}) | listed
        elif change.type == "agent_listing_delta":
            kept_agents = {name: told for name, told in (self._agents or {}).items() if name not in change.removedTypes}
            self._agents = kept_agents | _hashes(change.addedTypes, change.digests) | _hashes(change.builtInTypes, [])
        elif change.type == "prompt_snapshot":
            self._has_snapshot, self._prompt = True, next(iter(change.systemPrompt), None)
            self._tools = [tool.name for tool in change.tools] if change.tools else self._tools
        elif change.type == "deferred_tools_delta":
            self._deferred = {*self._deferred, *change.addedNames} - set(change.removedNames)
            if change.failedMcpServers is not None:
                self._troubled = {
                    **{name: Named(name, "pending") for name in change.pendingMcpServers},
                    **{name: Named(name, "needs-auth") for name in change.needsAuthMcpServers},
                    **{each.name: Named(each.name, "failed", each.error) for each in change.failedMcpServers},
                }

    def note(self, name: str, value: Any) -> None:
        """A fact that some other row of the transcript shows in passing."""
        if value is not None and value != self._facts.get(name):
            self._facts[name] = value  # type: ignore[literal-required]
            self.revision += 1

    def requested(self, params: Params, *, is_first: bool) -> None:
        if is_first:  # a later request of the run may be a fallback's
            self.note("effort", params.output_config and params.output_config.effort)
        self._has_long_context = any(beta.startswith("context-1m") for beta in params.betas or ())

    @property
    def is_planning(self) -> bool:
        return self._facts.get("permission_mode") == "plan"

    def window(self, model: str | None, asked_for: str | None) -> int | None:
        """Until the CLI has stated it, the largest that the model may have: too small a guess is a false alarm."""
        if not (model and asked_for):
            return None
        if stated := self.windows.get(asked_for if asked_for.startswith(model) else model):
            return stated
        is_long = self._has_long_context or asked_for.endswith("[1m]")
        return 200_000 if _SMALL_WINDOW.search(model) and not is_long else 1_000_000 if "claude" in model else None

    def setup(self, init: Init | None, cwd: str | None, model: str | None) -> Setup | None:
        options, told, notes = self.options, init or Init(), self._notes
        notes.cwd = cwd
        tools = self._tools and [*self._tools, *self._deferred] if told.tools is None else told.tools
        plugins = None if told.plugins is None else [each.name for each in told.plugins if each.path != "builtin"]
        notes.replace(
            instructions=self._prompt if self._prompt is not None and options.keeps_prompt else options.instructions,
            instruction_files=self._file_hashes(cwd),
            tools=tools,
            skills=_either(told.skills, self._skills),
            skill_hashes=_known(self._skills),
            agents=_either(told.agents, self._agents),
            agent_hashes=_known((self._agents or {}) | (options.agent_hashes or {})),
            option_hashes=options.option_hashes,
            plugins=plugins,
            permission_mode=told.permissionMode or self._facts.get("permission_mode"),
            sandbox={True: "on", False: "off", None: None}[told.sandbox_enabled],
            effort=self._facts.get("effort") or options.effort,
            context_window=self.windows.get(model or ""),
            api_host=options.api_host,
        )
        if (servers := self._servers(told, tools or list(self._deferred))) is not None:
            statuses = {each.name: _STATUSES.get(each.status, "pending") for each in servers}
            notes.note_servers(statuses, {each.name: each.error or "" for each in servers}, are_all=True)
        return notes.setup

    def _file_hashes(self, cwd: str | None) -> dict[str, str] | None:
        if self._files is None:  # a version that saves its prompt would have listed the files as well
            return {} if self._has_snapshot else None
        return {_label(file) + file_name(file.path, cwd): file.hash for file in self._files.values()}

    def _servers(self, init: Init, tools: list[str]) -> list[Named] | None:
        troubled = self._troubled or {}
        if init.mcp_servers is not None:
            # The transcript says why one failed, and what became of one that was still starting.
            servers = [
                troubled.get(each.name, each) if each.status in ("pending", "failed") else each
                for each in init.mcp_servers
            ]
        elif self._troubled is None:
            return None
        else:
            names = {name.split("__")[1] for name in tools if name.startswith("mcp__")}
            servers = [*(Named(name, "connected") for name in names), *troubled.values()]
        return [each for each in servers if each.status == "connected" or not each.name.startswith(_OF_THE_ACCOUNT)]


def _hashes(names: list[str], digests: list[str]) -> dict[str, str]:
    return dict.fromkeys(names, "") | dict(zip(names, digests, strict=False))


def _known(hashes: dict[str, str] | None) -> dict[str, str] | None:
    return {name: digest for name, digest in (hashes or {}).items() if digest} or None


def _either(listed: list[str] | None, gathered: Any) -> list[str] | None:
    return listed if listed is not None or gathered is None else sorted(gathered)


def _label(file: File) -> str:
    """The user's own CLAUDE.md has the same name as the project's."""
    return "" if file.type in ("Project", "Local") else f"{file.type.lower()}:"

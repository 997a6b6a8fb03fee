"""What a Codex thread was given.

The wire tells the settings and the MCP servers. The rollout repeats the settings for each turn, and alone has the rest:
once in full, in its first turn, and from then on as patches.

For example, a thread is resumed with an edited AGENTS.md and other developer instructions. A `world_state` row patches
the first. No row has the second, since Codex goes on with those that the thread began with, and so does the record.
"""

import re
from typing import Any

from msgspec import UNSET, Struct, UnsetType

from harnesslog.normalize.codex.shapes import from_camel_case
from harnesslog.normalize.setups import SetupNotes, text_hash

DEVELOPERS = "generic.developer_instructions"  # the kind of a message's part
UNSAID = "unsaid"
AGENTS_MD = "AGENTS.md"  # Codex joins all such files into one text
_SKILL = re.compile(r"^- (\S+): (.*) \(\w[\w ]*: [^\n]*\)$", re.MULTILINE)


class Notes(Struct, omit_defaults=True):
    text: str | UnsetType | None = UNSET
    hash: str | None = None  # our own field, which stands in for the text. It is empty if there is none.

    def __post_init__(self) -> None:
        if self.text is not UNSET:
            self.hash, self.text = text_hash(self.text) if self.text else "", UNSET


class Skills(Struct, omit_defaults=True):
    body: str | None = None
    hashes: dict[str, str] | None = None  # our own field, which stands in for the body

    def __post_init__(self) -> None:
        if self.body is not None:
            self.hashes, self.body = {name: text_hash(words) for name, words in _SKILL.findall(self.body)}, None


class State(Struct, omit_defaults=True):
    agents_md: Notes | UnsetType | None = UNSET
    host_skills: Skills | UnsetType | None = UNSET
    top_level_tools: dict[str, str | None] | None = None


class World(Struct):
    """Without Codex's own prompts, so a cassette may hold it."""

    state: State
    full: bool = False


class Base(Struct, omit_defaults=True):
    text: str | None = None
    provenance: Any = None

    def __post_init__(self) -> None:
        if self.provenance != {"type": "custom"}:
            self.text = None  # Codex's own


class Unsaid(Struct):
    """What the tap has looked up. It comes as the one line of the source `thread id/UNSAID`."""

    api_host: str | None = None
    agents_md_hash: str | None = None


class Given(SetupNotes):
    def __init__(self) -> None:
        super().__init__()
        self._base: str | None = None
        self._developers: str | None = None
        self._tools: set[str] = set()

    def instruct(self, *, base: str | None = None, developers: str | None = None, is_all: bool = False) -> None:
        self._base, self._developers = base or self._base, developers or self._developers
        text = "\n\n".join(filter(None, (self._base, self._developers)))
        self.note(instructions=text if text or is_all else None)

    def inherit(self, source: "Given") -> None:
        self.note(**source.facts)
        self._base, self._developers, self._tools = source._base, source._developers, source._tools.copy()

    def configure(self, approval_policy: object, sandbox: object, effort: object) -> None:
        self.note(permission_mode=_name(approval_policy), sandbox=_name(sandbox), effort=_name(effort))

    def note_agents_md(self, digest: str) -> None:
        self.note(instruction_files={AGENTS_MD: digest} if digest else {})

    def read(self, world: World) -> None:
        notes, skills, tools = world.state.agents_md, world.state.host_skills, world.state.top_level_tools
        self.instruct(is_all=world.full)
        if isinstance(notes, Notes) and notes.hash is not None:
            self.note_agents_md(notes.hash)
        elif notes is None or world.full:
            self.note_agents_md("")
        if (hashes := {} if skills is None else skills.hashes if skills else None) is not None:
            self.note(skills=list(hashes), skill_hashes=hashes)
        if tools is not None:
            kept = set() if world.full else self._tools - tools.keys()
            self._tools = kept | {name for name, digest in tools.items() if digest is not None}
            namespaces = {name.partition(".")[0] for name in self._tools if "." in name}
            self.note(tools=[name.removeprefix("functions.") for name in self._tools - namespaces])

    @property
    def is_sandboxed(self) -> bool:
        return self.facts.get("sandbox") in ("read-only", "workspace-write")


def _name(setting: object) -> str | None:
    """As in Codex's configuration. The wire spells it in camelCase, and some kinds come with details."""
    if isinstance(setting, dict):
        setting = setting.get("type") or setting.get("mode") or next(iter(setting), None)
    return from_camel_case(setting, "-") if isinstance(setting, str) else None

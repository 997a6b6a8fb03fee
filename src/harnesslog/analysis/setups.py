"""What changed between two set-ups. It goes by names and hashes, so it needs no content."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from harnesslog.record import Setup

Value = str | int | None
# Maps each item's name to a value that tells its versions apart, or to None if only the name is known.
Items = Mapping[str, Value]

_SETTINGS = ("permission_mode", "sandbox", "effort", "context_window", "api_host")
_NOTHING_KNOWN = Setup(fingerprint="")


class SetupChange(NamedTuple):
    field: str  # of `Setup`
    # A change is `unknown` if only one of the runs reports the value.
    change: Literal["added", "removed", "changed", "unknown"]
    name: str | None = None  # of the item, in a field that is a list
    # Each value is a setting, a status or a hash. If both runs have the text of their instructions, it is that text.
    old: Value = None
    new: Value = None


def setup_changes(old: Setup | None, new: Setup | None) -> list[SetupChange]:
    """Returns the changes from `old` to `new`. A field that neither of them reports is left out."""
    old, new = old or _NOTHING_KNOWN, new or _NOTHING_KNOWN
    changes = list(_instructions(old, new))
    for (field, before), after in zip(_lists(old).items(), _lists(new).values(), strict=True):
        changes += _items(field, before, after)
    for field in _SETTINGS:
        changes += _value(field, None, getattr(old, field), getattr(new, field))
    return changes


def _instructions(old: Setup, new: Setup) -> Iterator[SetupChange]:
    """Compares the instructions. An empty hash means that the run had none."""
    before, after = old.instructions_hash, new.instructions_hash
    if before == "" and after:
        yield SetupChange("instructions", "added", new=new.instructions or after)
    elif before and after == "":
        yield SetupChange("instructions", "removed", old=old.instructions or before)
    elif before != after and old.instructions and new.instructions and old.instructions != new.instructions:
        yield SetupChange("instructions", "changed", None, old.instructions, new.instructions)
    else:  # there is no text, or masking has made the two alike
        yield from _value("instructions", None, before, after)


def _lists(setup: Setup) -> dict[str, Items | None]:
    def named(names: list[str] | None, versions: Items) -> Items | None:
        return None if names is None else {name: versions.get(name) for name in names}

    files, servers = setup.instruction_files, setup.mcp_servers
    # A server that is still starting may yet connect or fail, so its status is unknown.
    statuses = {server.name: None if server.status == "pending" else server.status for server in servers or ()}
    return {
        "instruction_files": None if files is None else {file.name: file.hash for file in files},
        "skills": named(setup.skills, setup.skill_hashes),
        "agents": named(setup.agents, setup.agent_hashes),
        "option_hashes": setup.option_hashes,
        "plugins": named(setup.plugins, {}),
        "mcp_servers": None if servers is None else statuses,
        "tools": named(setup.tools, {}),
    }


def _items(field: str, old: Items | None, new: Items | None) -> Iterator[SetupChange]:
    if old is None or new is None:
        if old is not new:
            yield SetupChange(field, "unknown")
        return
    for name in sorted({*old, *new}):
        if name in old and name in new:
            yield from _value(field, name, old[name], new[name])
        else:
            yield SetupChange(field, "added" if name in new else "removed", name, old.get(name), new.get(name))


def _value(field: str, name: str | None, old: Value, new: Value) -> Iterator[SetupChange]:
    if old != new:
        yield SetupChange(field, "unknown" if old is None or new is None else "changed", name, old, new)

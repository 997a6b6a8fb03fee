"""A run's set-up and quota in words, for the terminal and the pages."""

from typing import Any

from harnesslog.analysis.setups import SetupChange
from harnesslog.inspector import text
from harnesslog.record import McpServer, QuotaWindow, Setup

# These are the titles of the fields, in the order that they are shown. A list's title is a plural.
_TITLES = {
    "instructions": "System prompt",
    "instruction_files": "Instruction files",
    "mcp_servers": "MCP servers",
    "skills": "Skills",
    "agents": "Agents",
    "plugins": "Plugins",
    "tools": "Tools",
    "option_hashes": "Options",
    "permission_mode": "Permission mode",
    "sandbox": "Sandbox",
    "effort": "Effort",
    "context_window": "Context window",
    "api_host": "API host",
}


def setup_facts(setup: Setup) -> dict[str, str]:
    """Returns each field's text by its title. Unknown fields are left out, and an empty list reads `none`."""
    files, servers = setup.instruction_files, setup.mcp_servers
    worded: dict[str, Any] = {
        "instructions": setup.instructions or (setup.instructions_hash and f"not recorded ({setup.instructions_hash})"),
        "instruction_files": files and [f"{file.name} ({file.hash[:8]})" for file in files],
        "mcp_servers": servers and [_server(server) for server in servers],
        "option_hashes": setup.option_hashes and list(setup.option_hashes),
        "context_window": setup.context_window and f"{setup.context_window:,} tokens",
    }
    values = {title: worded.get(field, getattr(setup, field)) for field, title in _TITLES.items()}
    known = {title: value for title, value in values.items() if value is not None}
    facts = {
        title: (", ".join(value) if isinstance(value, list) else value) or "none" for title, value in known.items()
    }
    return {"Fingerprint": setup.fingerprint, **facts}


def quota_fact(window: QuotaWindow) -> str:
    period = f" in {_period(window.minutes)}" if window.minutes else ""
    resets = window.resets_at and text.local_time(window.resets_at, None, ", resets %Y-%m-%d %H:%M %Z")
    return f"{window.used:.0%} used{period}{resets or ''}"


def subject(change: SetupChange) -> str:
    title = _TITLES[change.field]
    return title if change.name is None else f"{title.removesuffix('s')} {change.name}"


def _server(server: McpServer) -> str:
    return f"{server.name} ({server.status}{': ' + text.one_line(server.error, 200) if server.error else ''})"


def _period(minutes: int) -> str:
    length, unit = next(pair for pair in ((1440, "day"), (60, "hour"), (1, "minute")) if minutes % pair[0] == 0)
    return text.plural(minutes // length, unit)

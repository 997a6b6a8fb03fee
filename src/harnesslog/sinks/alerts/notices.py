"""What a receiver is told of a change to an incident: as JSON for a program, and as plain text for a person."""

import hashlib
import json
import os
import re
from dataclasses import dataclass, field
from urllib.parse import quote

from harnesslog.store.incidents import Event, Incident

INSPECTOR_VARIABLE = "HARNESSLOG_INSPECTOR_URL"
RESOLUTIONS = {
    "recovered": "A run has completed without it since.",
    "ended": "The rule's condition no longer holds.",
    "expired": "No run has had it or completed for 7 days, so whether it is mended is not known.",
}
_DEFAULT_INSPECTOR = "http://127.0.0.1:7777"  # `harnesslog serve` listens here by default.
_LINKED_RUNS = 5
_LABEL_LENGTH = 100
# Services differ in what they take for markup or a mention, and in how it is escaped. So such a character is replaced
# by its full-width form, which all of them show as it is.
_MARKUP = re.compile(r"[<>@]|(?<=\])\(")
_MARKUP_IN_LABEL = re.compile(r"[<>@&*`~|#\\\[\]{}]|:(?=//)|(?<![^\W_])_|_(?![^\W_])")
_TO_FULL_WIDTH = 0xFEE0


def inspector_address(given: str | None) -> str:
    address = given or os.environ.get(INSPECTOR_VARIABLE) or _DEFAULT_INSPECTOR
    if not (isinstance(address, str) and re.fullmatch(r"https?://[^\s/?#@<>]+(/[^\s?#<>]*)?", address)):
        raise ValueError("the inspector's address must be like https://runs.example.com, with no password or query")
    return address.rstrip("/")


@dataclass(frozen=True)
class Message:
    event: Event
    incident: Incident
    receiver: str
    inspector: str
    store_secret: str = field(repr=False)

    @property
    def message_id(self) -> str:
        """This id is the same at each attempt to send the notice, from whichever process."""
        identity = f"{self.receiver} {self.incident.incident_id} {self.event}"
        return f"msg_{hashlib.sha256(identity.encode()).hexdigest()[:32]}"

    @property
    def link(self) -> str:
        return f"{self.inspector}/ui/incidents/{self.incident.incident_id}"

    def as_json(self) -> bytes:
        data = self.incident.model_dump(mode="json", exclude={"notices", "run_ids"})
        if self.event == "opened":  # This notice may be sent after the incident has resolved.
            data |= {"state": "open", "resolved_at": None, "resolution": None}
        runs = [{"run_id": run_id, "url": self._run_link(run_id)} for run_id in self.incident.run_ids[:_LINKED_RUNS]]
        payload = {
            "type": f"incident.{self.event}",
            "timestamp": data[f"{self.event}_at"],
            "data": data | {"url": self.link, "runs": runs},
        }
        return json.dumps(payload, separators=(",", ":")).encode()

    def title(self) -> str:
        incident = self.incident
        subject = _label(incident.cause) + (f" in {_label(incident.agent_id)}" if incident.agent_id else "")
        return f"{'Resolved' if self.event == 'resolved' else incident.severity.capitalize()}: {subject}"

    def text(self) -> str:
        incident = self.incident
        if self.event == "resolved" and incident.resolution:
            lines = [RESOLUTIONS[incident.resolution]]
        else:
            lines = [_inert(incident.message, _MARKUP), _inert(incident.action, _MARKUP)]
        lines += [f"Rule: {_inert(incident.rule, _MARKUP)}. Runs: {incident.run_count:,}.", f"Incident: {self.link}"]
        lines += [f"Run: {self._run_link(run_id)}" for run_id in incident.run_ids[:1]]
        return "\n".join(lines)

    def _run_link(self, run_id: str) -> str:
        return f"{self.inspector}/ui/runs/{quote(run_id, safe='')}"


def _label(text: str) -> str:
    return _inert(text[:_LABEL_LENGTH], _MARKUP_IN_LABEL) + ("…" if len(text) > _LABEL_LENGTH else "")


def _inert(text: str, markup: re.Pattern[str]) -> str:
    """Disarms markup, and puts the text on one line, since a title may become a mail header."""
    line = "".join(character if character.isprintable() else " " for character in text)
    return markup.sub(lambda match: chr(ord(match[0]) + _TO_FULL_WIDTH), line)

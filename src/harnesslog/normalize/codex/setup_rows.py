"""The rows of a rollout that tell of its thread's set-up, its hooks and its plan."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Unreadable, decode
from harnesslog.normalize.codex import rows
from harnesslog.normalize.codex.quota import Limits
from harnesslog.normalize.codex.setup import DEVELOPERS, Base, Given, World
from harnesslog.normalize.codex.shapes import text_of
from harnesslog.normalize.codex.turn import Turn
from harnesslog.normalize.setups import text_hash

# A header under a name of our own, for a thread that is resumed: only its instructions still count.
EARLIER_META = b"earlier_meta"
_OLD_AGENTS_MD = re.compile(r"# AGENTS.md instructions[^\n]*\s+<INSTRUCTIONS>(.*)</INSTRUCTIONS>", re.DOTALL)
_WITHIN = 200  # bytes from the start of a row
_quota, _world = msgspec.json.Decoder(rows.Row[rows.Quota]), msgspec.json.Decoder(rows.Row[World])
_message = msgspec.json.Decoder(rows.Row[rows.Message])


def read_message(given: Given, turn: Turn | None, message: rows.Message, at: float) -> None:
    """One that is not the model's."""
    if message.role == "developer":
        given.instruct(developers=text_of(message.parts(DEVELOPERS)))
        if turn and not turn.wired and (context := text_of(message.parts("hooks.additional_context"))):
            # The row does not say which hook it is from.
            turn.run.out.append(
                e.HookActed(turn.run.number, at, event="unknown", outcome="added_context", message=context)
            )
    elif not message.internal_chat_message_metadata_passthrough:  # it is older than `world_state`
        match message.content:
            case [{"text": str(text)}, *_] if found := _OLD_AGENTS_MD.match(text):
                given.note_agents_md(text_hash(found[1]))


def limits_in(token_count: bytes) -> Limits | None:
    start = token_count.rfind(b'"rate_limits":')
    return _limits(token_count[start:]) if start > 0 else None


@lru_cache(maxsize=16)
def _limits(end_of_row: bytes) -> Limits | None:
    """Most rows end as the one before did."""
    with suppress(Unreadable, msgspec.ValidationError):
        return decode(_quota, b'{"payload":{' + end_of_row).payload.rate_limits
    return None


def as_earlier(line: bytes) -> bytes | None:
    """The row, if a later turn's set-up may rest on it."""
    head = line[:_WITHIN]
    if b'"type":"session_meta"' in head:
        return line.replace(b"session_meta", EARLIER_META, 1) if b'"custom"' in line else None
    is_instruction = b'"role":"developer"' in head and DEVELOPERS.encode() in line
    return line if is_instruction or b'"type":"world_state"' in head else None


def without_prompts(kind: bytes, line: bytes, payload: dict[str, Any]) -> dict[str, Any] | None:
    """The payload for a cassette, with nothing of Codex's own prompts or of the account."""
    if kind == b"world_state":
        return dict(msgspec.to_builtins(decode(_world, line).payload))
    if kind == b"token_count" and (limits := limits_in(line)) and (limits.primary or limits.secondary):
        return {**payload, "rate_limits": msgspec.to_builtins(limits)}
    if base := payload.get("base_instructions"):
        return {**payload, "base_instructions": msgspec.to_builtins(msgspec.convert(base, Base))}
    if kind == b"message":
        message = decode(_message, line).payload
        told = {"content_item_kinds": [DEVELOPERS] * len(parts := message.parts(DEVELOPERS))}
        kept = {**payload, "content": parts, "internal_chat_message_metadata_passthrough": told}
        return payload if message.role == "assistant" else kept if parts else None
    return payload

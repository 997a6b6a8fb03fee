"""The native keys under which a run is indexed, so that an import finds the other versions of it.

A key only proposes a candidate. Whether two runs really share a response is decided by comparing them.
"""

import hashlib
import re
import uuid

from harnesslog.record import Run

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
# Where a harness names no response, its normalizer may make an id that ends in `:INPUT+OUTPUT`, the tokens that the
# session has spent so far. Stores hold such ids, so the form is fixed. docs/adding-a-harness.md describes it.
_RUNNING_TOTAL = re.compile(r":([0-9]{1,18})\+[0-9]{1,18}$")


def derived_id(*parts: object) -> str:
    """An imported run's id. That of a turn follows from its SDK and its native id."""
    return str(uuid.UUID(bytes=hashlib.sha256(ascii(parts).encode()).digest()[:16], version=5))


def input_so_far(response_id: str) -> int | None:
    """For an id that is made of a running total."""
    found = _RUNNING_TOTAL.search(response_id[-40:])
    return int(found[1]) if found else None


def is_unique(response_id: str) -> bool:
    """Providers' ids end in a long random part. Scripted models and some gateways count from one in every session."""
    end = response_id[-20:]
    if len(end) == 20 and end.isalnum():
        return len(set(end)) > 6
    return _UUID.search(response_id[-36:]) is not None or input_so_far(response_id) is not None


def is_nameless(run: Run) -> bool:
    """Whether it names neither its turn nor a response, as with the output of `codex exec`."""
    return not run.native_turn_id and all(not c.response_id or c.purpose == "unattributed" for c in run.model_calls)


def response_keys(run: Run) -> set[str]:
    keys = set()
    for call in run.model_calls:
        if not call.response_id:
            continue
        if is_unique(call.response_id):
            keys.add(call.response_id)
            continue
        keys.add(f"{call.response_id} in {run.native_session_id}")
        if call.ended_at:
            keys.add(f"{call.response_id} at {call.ended_at.timestamp():.3f}")
    return keys


def session_key(session: str, *, nameless: bool) -> str:
    return f"{'nameless' if nameless else 'named'} in {session}"


def agent_key(actor_id: str, session: str) -> str:
    return f"{actor_id} in {session}"


def native_keys(run: Run) -> set[str]:
    keys = response_keys(run)
    if run.native_session_id:
        keys.add(session_key(run.native_session_id, nameless=is_nameless(run)))
        keys.update(agent_key(a.actor_id, run.native_session_id) for a in run.actors if a.kind == "subagent")
    return keys

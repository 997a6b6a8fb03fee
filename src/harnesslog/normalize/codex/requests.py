"""Which of the program's requests set Codex to work. The tap, control, cassettes and the normalizer all ask here."""

from collections.abc import Mapping
from typing import Any

from harnesslog.normalize.codex.shapes import text_of

START, STEER, REVIEW = "turn/start", "turn/steer", "review/start"
GOAL, SHELL = "thread/goal/set", "thread/shellCommand"
QUEUE_ADD, QUEUE_START = "thread/queue/add", "thread/queue/start"
QUEUE_UPDATE, QUEUE_DELETE = "thread/queue/update", "thread/queue/delete"
SAMPLE, GUARDIAN, REALTIME = "thread/sample", "thread/guardianReview", "thread/realtime/start"
REVERT = "thread/revert"

# A failure of one of these is a run, though a success is none.
OPEN_A_THREAD = frozenset({"initialize", "thread/start", "thread/resume", "thread/fork"})
START_A_TURN = frozenset({START, REVIEW, GOAL, SHELL, QUEUE_ADD, QUEUE_START, "thread/compact/start"})
JOIN_A_TURN = frozenset({START, STEER})  # where one is running
SPEND_OUTSIDE_TURNS = frozenset({SAMPLE, GUARDIAN, REALTIME})
PROMPTS = START_A_TURN | JOIN_A_TURN | SPEND_OUTSIDE_TURNS


def is_prompt(method: object, params: Mapping[str, Any]) -> bool:
    """Whether the request may set an agent to work, or spend tokens."""
    if method == GOAL:
        return bool(params.get("status", "active" if "objective" in params else None) == "active")
    return method in PROMPTS


def prompt_text(params: Mapping[str, Any]) -> str | None:
    """What a prompt says, if it is one with words."""
    match params:
        case {"input": list(blocks)} if blocks:
            return text_of(blocks)
        case {"toolOutput": {"output": output}}:  # an `ExternalMessage`
            return text_of(output)
        case {"objective": str(text)} | {"target": {"instructions": str(text)}} | {"prompt": str(text)}:
            return text
    return None

"""Stops a live run or sends it a message. Requests go through the store, so the run may be in any process."""

import math
import time
from typing import Literal

from harnesslog.control.stores import open_store
from harnesslog.harnesses.steering import ControlError
from harnesslog.record import FINAL_STATUSES, OperatorAction
from harnesslog.store.location import PathOrUrl

# From 10,000 characters on, Claude puts a hook's text in a file instead of showing it to the agent.
MAX_MESSAGE = 8000
_POLL_SECONDS = 0.2


def stop(run_id: str, *, timeout: float = 0, db: PathOrUrl = None) -> OperatorAction:
    """Asks a live run to stop. Returns the request once its status is final, or as it is after `timeout` seconds."""
    return _ask(run_id, "stop", None, timeout, db)


def send(run_id: str, text: str, *, timeout: float = 0, db: PathOrUrl = None) -> OperatorAction:
    """Sends a message to a live run's main agent, with secrets masked. Returns the request, as `stop` does."""
    if not text.strip():
        raise ControlError("the message is empty")
    if len(text) > MAX_MESSAGE:
        raise ControlError(f"the message has {len(text):,} characters, and the most is {MAX_MESSAGE:,}")
    return _ask(run_id, "send", text, timeout, db)


def _ask(run_id: str, kind: Literal["stop", "send"], text: str | None, timeout: float, db: PathOrUrl) -> OperatorAction:
    if not 0 <= timeout < math.inf:
        raise ControlError("the timeout must be a number of seconds, 0 or more")
    store, masking = open_store(db)
    with store:
        run = store.summary(run_id)
        if run.status in FINAL_STATUSES:
            raise ControlError(f"run {run.run_id} is not live: its status is {run.status}")
        if not run.operable:
            raise ControlError(f"run {run.run_id} takes no operator actions: its scope needs operator=True")
        action = store.add_action(run.run_id, kind, text and masking.text(text))
        deadline = time.monotonic() + timeout
        while action.status == "pending" and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(_POLL_SECONDS, left))
            action = {each.action_id: each for each in store.actions(store.get(run.run_id))}[action.action_id]
        return action

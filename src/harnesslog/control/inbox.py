"""Brings operators' requests from the store to this process's live runs. Its thread lasts only while there are any."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from harnesslog._log import report_once
from harnesslog.control import stores
from harnesslog.runtime.worker import worker

if TYPE_CHECKING:
    from harnesslog.record import OperatorAction

POLL_SECONDS = 0.25


@dataclass
class _Listener:
    harness: str
    take: Callable[[OperatorAction], None]  # called on the worker
    taken: set[str] = field(default_factory=set)


class _Inbox:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._listeners: dict[str, _Listener] = {}
        self._lock = threading.Lock()
        self._polling = False

    def listen(self, run_id: str, harness: str, take: Callable[[OperatorAction], None]) -> None:
        with self._lock:
            self._listeners[run_id] = _Listener(harness, take)
            if not self._polling:
                threading.Thread(target=self._poll, name="harnesslog-operator", daemon=True).start()
                self._polling = True

    def forget(self, run_id: str) -> None:
        self._listeners.pop(run_id, None)

    def _poll(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            with self._lock:
                listeners = self._listeners.copy()
                if not listeners:
                    self._polling = False
                    return
            for harness in {listener.harness for listener in listeners.values()}:
                try:
                    _fetch(harness, {key: each for key, each in listeners.items() if each.harness == harness})
                except Exception as error:
                    report_once("looking for operators' requests", error)


def _fetch(harness: str, listeners: dict[str, _Listener]) -> None:
    if (recording := stores.recording(harness)) is None:
        return
    for run_id, action in recording.store.requests(list(listeners)):
        listener = listeners[run_id]
        if action.action_id in listener.taken:
            continue
        listener.taken.add(action.action_id)
        worker.call_soon(partial(lambda take, action, live: take(action), listener.take, action))
        # The sender knew neither this program's secrets nor whether it keeps content.
        if (
            action.text
            and (kept := recording.redactor.text(action.text) if recording.redactor.content else None) != action.text
        ):
            recording.store.replace_text(action.action_id, kept)


_inbox = _Inbox()
listen, forget = _inbox.listen, _inbox.forget
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_inbox.reset)

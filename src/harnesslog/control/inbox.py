"""Polls the store for operators' requests to this process's live runs, for as long as any run accepts them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from harnesslog._forks import PerProcess
from harnesslog._log import report_once
from harnesslog._threads import Service
from harnesslog.control import stores
from harnesslog.record import OperatorAction
from harnesslog.runtime.core import runtime

POLL_SECONDS = 0.25


@dataclass
class _Listener:
    harness: str
    take: Callable[[OperatorAction], None]  # called on the worker
    taken: set[str] = field(default_factory=set)


class _Inbox:
    def __init__(self) -> None:
        self.listeners: dict[str, _Listener] = {}  # by run
        self.service = Service("harnesslog-operator", self._poll)

    def _poll(self) -> bool:
        self.service.sleep(POLL_SECONDS if self.listeners else None)
        listeners = self.listeners.copy()
        for harness in {listener.harness for listener in listeners.values()}:
            try:
                _fetch(harness, {key: each for key, each in listeners.items() if each.harness == harness})
            except Exception as error:
                report_once("looking for operators' requests", error, is_loss=False)
        return True


_inbox = PerProcess(_Inbox)


def listen(run_id: str, harness: str, take: Callable[[OperatorAction], None]) -> None:
    _inbox.get().listeners[run_id] = _Listener(harness, take)
    _inbox.get().service.wake()


def forget(run_id: str) -> None:
    _inbox.get().listeners.pop(run_id, None)


def _fetch(harness: str, listeners: dict[str, _Listener]) -> None:
    if (in_use := runtime.store_in_use(harness)) is None:
        return
    store, redactor = stores.opened(in_use.address), in_use.recording.redactor
    for run_id, action in store.requests(list(listeners)):
        listener = listeners[run_id]
        if action.action_id in listener.taken:
            continue
        listener.taken.add(action.action_id)
        runtime.worker().call_soon(partial(listener.take, action))
        # The sender could not mask this program's secrets, and did not know whether it keeps content, so the stored
        # text is corrected here.
        if action.text:
            kept = stores.Masking(redactor).text(action.text) if redactor.content else None
            if kept != action.text:
                store.replace_text(action.action_id, kept)

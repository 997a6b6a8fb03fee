"""Knows each thread's working folder, and waits while that is scanned. All of this runs on the SDK's threads."""

import os
from typing import Any

from harnesslog.harnesses.link import Folders, Wait
from harnesslog.normalize.codex.requests import is_prompt

Json = dict[str, Any]

_REMEMBERED_THREADS = 10_000


class ThreadFolders:
    def __init__(self, folders: Folders, cwd: str | None, home: str) -> None:
        self._folders = folders
        self._default = os.path.abspath(cwd or ".")  # the server's own
        self._home = home
        self._cwds: dict[str, str] = {}  # This has the program's own threads, and no subagent's.

    def sending(self, message: Json) -> None:
        params = message.get("params") or {}
        if is_prompt(message.get("method"), params) and (thread := params.get("threadId")):
            cwd = params.get("cwd") or self._cwds.get(thread) or self._default
            _wait(self._folders.before_prompt(self._remember(thread, cwd), [self._home]))

    def responded(self, message: Json) -> None:
        match message.get("result"):
            case {"thread": {"id": str(thread)}, "cwd": str(cwd)}:
                self._remember(thread, cwd)

    def notified(self, method: str, params: Any) -> None:
        if method == "turn/completed" and (cwd := self._cwds.get(params["threadId"])):
            _wait(self._folders.after_turn(cwd))
        elif method == "thread/settings/updated" and params["threadId"] in self._cwds:
            self._remember(params["threadId"], params["threadSettings"].get("cwd") or self._cwds[params["threadId"]])

    def closed(self) -> None:
        _wait(self._folders.after_close())

    def _remember(self, thread: str, cwd: str) -> str:
        self._cwds.pop(thread, None)
        self._cwds[thread] = cwd = os.path.normpath(os.path.join(self._default, cwd))
        if len(self._cwds) > _REMEMBERED_THREADS:
            self._cwds = dict(list(self._cwds.items())[_REMEMBERED_THREADS // 2 :])
        return cwd


def _wait(wait: Wait | None) -> None:
    if wait:
        wait()

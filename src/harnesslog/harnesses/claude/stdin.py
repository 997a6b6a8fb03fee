"""Keeps the stdin of a controlled `query()` open for as long as a background command may wake the agent.

The SDK waits for background agents only. The CLI waits for commands too, and then takes another turn. With stdin closed
it would deny each tool of that turn, since no hook could answer, and no stop could reach the turn or the command.
"""

from typing import Any

import anyio

_WAKING_SECONDS = 2.0  # from a command's end to the turn that reports it, if there is one


class OpenStdin:
    def __init__(self, query: Any) -> None:
        self._query = query
        self._has_commands = False
        self._track_tasks, query._track_task_lifecycle = query._track_task_lifecycle, self._track
        self._end_run, query._maybe_end_run = query._maybe_end_run, self._end_unless_commands_run

    def release(self) -> None:
        """After a stop. The CLI may have said that it is idle before a nested agent's end, and says so only once."""
        self._has_commands = False
        self._query._inflight_tasks.clear()
        self._end_if_idle()

    def _track(self, message: dict[str, Any]) -> None:
        self._track_tasks(message)
        if message.get("subtype") == "background_tasks_changed":
            had_commands = self._has_commands
            self._has_commands = any(task.get("task_type") == "local_bash" for task in message.get("tasks") or ())
            if had_commands and not self._has_commands:
                self._query.spawn_task(self._end_unless_woken())

    async def _end_unless_woken(self) -> None:
        await anyio.sleep(_WAKING_SECONDS)
        self._end_if_idle()

    def _end_if_idle(self) -> None:
        if self._query._session_state == "idle" and self._query._result_received:
            self._end_unless_commands_run()

    def _end_unless_commands_run(self) -> None:
        if not self._has_commands:
            self._end_run()

"""Keeps the stdin of a controlled `query()` open for as long as a background command may wake the agent.

The SDK waits for background agents only. The CLI waits for commands too, and then takes another turn. With stdin closed
it would deny each tool of that turn, since no hook could answer, and no stop could reach the turn or the command.
"""

from typing import Any

import anyio

from harnesslog.harnesses.claude import sdk

_WAKING_SECONDS = 2.0  # The turn that reports a command's end, if there is one, begins within this time.


class OpenStdin:
    def __init__(self, query: Any) -> None:
        self._query = query
        self._has_commands = False
        sdk.watch_system_messages(query, self._track)
        self._end_run = sdk.take_over_run_end(query, self._end_unless_commands_run)

    def release(self) -> None:
        """Lets stdin close after a stop. The CLI says only once that it is idle, maybe before a nested agent ends."""
        self._has_commands = False
        sdk.forget_background_agents(self._query)
        self._end_if_idle()

    def _track(self, message: dict[str, Any]) -> None:
        if message.get("subtype") == "background_tasks_changed":
            had_commands = self._has_commands
            self._has_commands = any(task.get("task_type") == "local_bash" for task in message.get("tasks") or ())
            if had_commands and not self._has_commands:
                sdk.spawn(self._query, self._end_unless_woken())

    async def _end_unless_woken(self) -> None:
        await anyio.sleep(_WAKING_SECONDS)
        self._end_if_idle()

    def _end_if_idle(self) -> None:
        if sdk.is_idle_after_result(self._query):
            self._end_unless_commands_run()

    def _end_unless_commands_run(self) -> None:
        if not self._has_commands:
            self._end_run()

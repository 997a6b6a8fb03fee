"""The `openai` client against a scripted model."""

import asyncio
from functools import partial
from itertools import product
from typing import Any

from openai import AsyncOpenAI, OpenAI

from harnesslog.testing.codex import ScriptedCodex
from harnesslog.testing.environment import DUMMY_KEY
from harnesslog.testing.ledger import Ledger
from harnesslog.testing.script import Json, Script


class _Loop:
    """A tool loop that answers every call with "ok"."""

    def __init__(self, prompt: str, chat: bool, stream: bool) -> None:
        self._history: list[Any] = [{"role": "user", "content": prompt}]
        self._chat, self._stream = chat, stream

    def play(self, url: str) -> None:
        with OpenAI(base_url=url, api_key=DUMMY_KEY) as client:
            while True:
                reply = self._request(client)
                if not self._answer(list(reply) if self._stream else [reply]):
                    return

    async def play_async(self, url: str) -> None:
        async with AsyncOpenAI(base_url=url, api_key=DUMMY_KEY) as client:
            while True:
                reply = await self._request(client)
                if not self._answer([event async for event in reply] if self._stream else [reply]):
                    return

    def _request(self, client: Any) -> Any:
        if not self._chat:
            return client.responses.create(model="scripted", input=self._history, stream=self._stream)
        streaming = {"stream": True, "stream_options": {"include_usage": True}} if self._stream else {}
        return client.chat.completions.create(model="scripted", messages=self._history, **streaming)

    def _answer(self, events: list[Any]) -> bool:
        """Whether the response asked for a tool."""
        if self._chat:
            calls = self._chat_calls(events)
            self._history.append({"role": "assistant", "tool_calls": calls})
            outputs = [{"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in calls]
        else:
            items = (events[-1].response if self._stream else events[-1]).output
            self._history += items
            ids = [item.call_id for item in items if item.type == "function_call"]
            outputs = [{"type": "function_call_output", "call_id": call_id, "output": "ok"} for call_id in ids]
        self._history += outputs
        return bool(outputs)

    def _chat_calls(self, events: list[Any]) -> list[Json]:
        calls: list[Json] = []
        for choice in (choice for event in events for choice in event.choices):
            for call in (choice.delta if self._stream else choice.message).tool_calls or ():
                if call.id:
                    function = {"name": call.function.name, "arguments": ""}
                    calls.append({"id": call.id, "type": "function", "function": function})
                calls[-1]["function"]["arguments"] += call.function.arguments or ""
        return calls


def scripted_turn(
    script: Script, prompt: str, *, is_async: bool = False, chat: bool = False, stream: bool = False
) -> Ledger:
    loop = _Loop(prompt, chat, stream)
    with ScriptedCodex(script) as model:
        if is_async:
            asyncio.run(loop.play_async(model.url))
        else:
            loop.play(model.url)
    return model.ledger


# For `harnesslog doctor`. Each takes a path of its own through the client.
TURNS = {
    f"{client}, {api}, {body}": partial(
        scripted_turn, is_async=client == "async", chat=api == "Chat", stream=body == "streamed"
    )
    for client, api, body in product(("sync", "async"), ("Responses", "Chat"), ("not streamed", "streamed"))
}

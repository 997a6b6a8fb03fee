"""A service that asks Claude Code or Codex, exports each run to a collector, and serves the inspector at /inspector.

export OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318 OTEL_SERVICE_NAME=helpdesk
export HARNESSLOG_TOKEN=$(openssl rand -hex 24)
uvicorn app:app
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

from claude_agent_sdk import ClaudeSDKClient, ResultMessage
from fastapi import FastAPI, HTTPException
from openai_codex import AsyncCodex
from pydantic import BaseModel

import harnesslog
from harnesslog.inspector import create_app


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    # The recorder opens first and closes last, so it sees the whole of both clients.
    async with harnesslog.instrument(sinks=["store", "otel"]), ClaudeSDKClient() as claude, AsyncCodex() as codex:
        app.state.claude, app.state.codex, app.state.claude_is_free = claude, codex, asyncio.Lock()
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/inspector", create_app(token=os.environ["HARNESSLOG_TOKEN"]))


class Question(BaseModel):
    user: str
    text: str


@app.post("/ask/{harness}")
async def ask(harness: Literal["claude", "codex"], question: Question) -> dict[str, str | None]:
    # Each run gets the scope of the request that sent its prompt, though the client is shared.
    with harnesslog.scope(agent_id="helpdesk", user_id=question.user):
        if harness == "codex":
            return {"answer": await ask_codex(question.text)}
        # A turn that was left half read would give the rest of its messages to the next request.
        return {"answer": await asyncio.shield(ask_claude(question.text))}


async def ask_claude(text: str) -> str | None:
    """One client is one conversation, which all callers share, a turn at a time."""
    async with app.state.claude_is_free:
        await app.state.claude.query(text)
        *_, result = [message async for message in app.state.claude.receive_response()]
    if not isinstance(result, ResultMessage) or result.is_error:
        raise HTTPException(502, "Claude could not answer.")
    return result.result


async def ask_codex(text: str) -> str | None:
    thread = await app.state.codex.thread_start()
    return (await thread.run(text)).final_response

"""The code under test: the same question, put to each harness. It knows nothing of harnesslog."""

import json

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query
from openai import OpenAI
from openai_codex import Codex

QUESTION = "What is 17 times 23? Use a tool, and answer with the number alone."
MULTIPLY = {
    "type": "function",
    "name": "multiply",
    "parameters": {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}},
}


async def ask_claude() -> str | None:
    options = ClaudeAgentOptions(allowed_tools=["Bash"], setting_sources=[])
    messages = [message async for message in query(prompt=QUESTION, options=options)]
    return next(message.result for message in messages if isinstance(message, ResultMessage))


def ask_codex() -> str | None:
    with Codex() as codex:
        return codex.thread_start(model="gpt-5.5").run(QUESTION).final_response


def ask_openai() -> str:
    client = OpenAI()
    response = client.responses.create(model="gpt-5.5", input=QUESTION, tools=[MULTIPLY])
    while calls := [item for item in response.output if item.type == "function_call"]:
        outputs = [
            {"type": "function_call_output", "call_id": call.call_id, "output": multiply(**json.loads(call.arguments))}
            for call in calls
        ]
        response = client.responses.create(
            model="gpt-5.5", input=outputs, tools=[MULTIPLY], previous_response_id=response.id
        )
    return response.output_text


def multiply(a: int, b: int) -> str:
    return str(a * b)

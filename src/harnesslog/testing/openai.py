"""The `openai` client against a scripted model."""

from typing import Any

from openai import OpenAI

from harnesslog.testing.codex import ScriptedCodex
from harnesslog.testing.environment import DUMMY_KEY
from harnesslog.testing.ledger import Ledger
from harnesslog.testing.script import Script


def scripted_turn(script: Script, prompt: str) -> Ledger:
    """For `harnesslog doctor`: a tool loop that answers every call with "ok"."""
    with ScriptedCodex(script) as model, OpenAI(base_url=model.url, api_key=DUMMY_KEY) as client:
        conversation: list[Any] = [{"role": "user", "content": prompt}]
        while True:
            output = client.responses.create(model="scripted", input=conversation).output
            calls = [item for item in output if item.type == "function_call"]
            if not calls:
                return model.ledger
            conversation += output
            conversation += [{"type": "function_call_output", "call_id": c.call_id, "output": "ok"} for c in calls]

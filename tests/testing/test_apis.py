import json
import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import urlopen

import openai
import pytest

from harnesslog.testing import (
    DUMMY_KEY,
    Forever,
    HttpError,
    Reply,
    ScriptedClaude,
    ScriptedCodex,
    Thinking,
    Tokens,
    Tool,
    say,
)

USAGE = Tokens(100, 20, cache_read_tokens=30, cache_write_tokens=10, reasoning_tokens=5)
MIXED = Reply([Thinking("Hm."), "Looking.", Tool("lookup", {"order": "A1"}, "call_1")], USAGE)
CHAT = {"model": "m", "messages": [{"role": "user", "content": "Go."}]}


def client(model):
    return openai.OpenAI(base_url=model.url, api_key=DUMMY_KEY, max_retries=0)


def post(url, data):
    with urlopen(url, data, timeout=60) as response:
        return json.load(response)


def test_a_response_reads_the_same_streamed_and_plain():
    with ScriptedCodex([Forever(MIXED)]) as model:
        plain = client(model).responses.create(model="m", input="Go.")
        with client(model).responses.stream(model="m", input="Go.") as stream:
            streamed = stream.get_final_response()
    for response in (plain, streamed):
        assert (response.output_text, response.output[2].arguments) == ("Looking.", '{"order": "A1"}')
        assert (response.usage.input_tokens, response.usage.input_tokens_details.cached_tokens) == (100, 30)
    assert model.ledger.by_model() == {"m": USAGE + USAGE}
    assert [served.response_id for served in model.ledger] == [plain.id, streamed.id]


def test_a_chat_stream_has_usage_only_on_request_and_the_ledger_agrees():
    with ScriptedCodex([MIXED] * 3) as model:
        chat = client(model).chat.completions
        completions = [chat.create(**CHAT)]
        for options in ({"stream_options": {"include_usage": True}}, {}):
            with chat.stream(**CHAT, **options) as stream:
                completions.append(stream.get_final_completion())
    for completion in completions:
        message = completion.choices[0].message
        assert (message.content, message.tool_calls[0].function.arguments) == ("Looking.", '{"order": "A1"}')
    assert [completion.usage and completion.usage.prompt_tokens for completion in completions] == [100, 100, None]
    assert [served.usage for served in model.ledger] == [USAGE, USAGE, None]


def test_anthropic_input_leaves_out_the_cache_while_the_ledger_includes_it():
    with ScriptedClaude([MIXED]) as model:
        message = post(f"{model.url}/v1/messages", json.dumps(CHAT).encode())
    assert (message["usage"]["input_tokens"], message["stop_reason"]) == (60, "tool_use")
    assert model.ledger.total() == USAGE


def test_failures_reach_the_client_and_add_no_usage():
    with ScriptedCodex([HttpError(401), say("x", fault="cut"), say("x", fault="error")]) as model:
        for error in (openai.AuthenticationError, openai.APIConnectionError, openai.InternalServerError):
            with pytest.raises(error):
                client(model).responses.create(model="m", input="Go.")
        with pytest.raises(openai.BadRequestError, match="no step left in the main lane"):
            client(model).responses.create(model="m", input="Go.")
    assert [served.outcome for served in model.ledger] == ["http_error", "cut", "error", "unscripted"]
    assert model.ledger.total() == Tokens()


def test_a_function_sees_the_request_and_generated_usage_differs():
    with ScriptedCodex([Forever(lambda request: request.body["input"].upper())]) as model:
        texts = [client(model).responses.create(model="m", input=text).output_text for text in "abcdefghij"]
    assert "".join(texts) == "ABCDEFGHIJ"
    assert len({served.usage for served in model.ledger}) == 10


def test_a_fault_in_a_function_is_raised_on_exit():
    with (
        pytest.raises(KeyError, match="absent"),
        ScriptedCodex([lambda request: request.body["absent"]]) as model,
        pytest.raises(openai.BadRequestError),
    ):
        client(model).responses.create(model="m", input="Go.")


def test_an_unreadable_request_uses_no_step():
    with ScriptedClaude(["Done."]) as model, pytest.raises(HTTPError, match="400"):
        post(f"{model.url}/v1/messages", b"[")
    assert model.unused == {"main": ["Done."]}


@pytest.mark.parametrize("script", ["Done.", [Tool("lookup")], {"main": "Done."}])
def test_a_script_that_is_not_steps_is_refused(script):
    with pytest.raises(TypeError, match="step"):
        ScriptedClaude(script)


def test_usage_that_leaves_the_cache_out_of_the_input_is_refused():
    with pytest.raises(ValueError, match="includes the cache"):
        Tokens(10, 1, cache_read_tokens=11)


@pytest.mark.slow
def test_the_models_run_without_either_sdk():
    program = """
import sys
sys.modules.update(claude_agent_sdk=None, openai_codex=None, openai=None, pydantic=None)
from harnesslog.testing import ScriptedClaude, ScriptedCodex
with ScriptedClaude() as claude, ScriptedCodex() as codex:
    print(claude.environ()["ANTHROPIC_BASE_URL"], codex.environ()["OPENAI_BASE_URL"])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).count("http://127.0.0.1:") == 2

import json

from harnesslog.record import Message
from harnesslog.sinks.otel.spans import build_spans
from tests.inspector.support import during
from tests.support.runs import make_call, make_run


def test_a_later_prompt_is_input_to_the_first_call_that_could_read_it():
    calls = [make_call(f"c{n}", **during(2 * n, 2 * n + 1)) for n in range(3)]
    prompts = [
        Message(message_id=text, role="user", content=text, at=during(at, at)["started_at"])
        for text, at in (("First.", 0.5), ("Steer.", 2.5), ("Too late.", 4.5))
    ]
    spans = build_spans(make_run(tools=0, model_calls=calls, messages=prompts, duration=6), content=True)
    chats = [span.attributes for span in spans if span.name.startswith("chat")]
    inputs = [json.loads(chat.get("gen_ai.input.messages", "[]")) for chat in chats]
    assert [[said["parts"][0]["content"] for said in each] for each in inputs] == [["First."], [], ["Steer."]]

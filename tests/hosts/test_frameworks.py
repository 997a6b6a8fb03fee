"""Frameworks, notebooks and other tracers, each with its real package."""

import pytest

from harnesslog.testing import Forever, ScriptedClaude, ScriptedCodex, Tokens, call, say, shell
from tests.support.programs import completed, endings, finish, lines_of, run_program, start, stored
from tests.support.recording import warnings_of

TRACERS = {
    "openinference": """
from openinference.instrumentation.openai import OpenAIInstrumentor
OpenAIInstrumentor().instrument(tracer_provider=provider)
switch_off = OpenAIInstrumentor().uninstrument
""",
    "logfire": """
import logfire
logfire.configure(send_to_logfire=False, console=False, additional_span_processors=[processor])
undo = logfire.instrument_openai()
switch_off = lambda: undo.__exit__(undo.__enter__(), None, None)
""",
    "logfire on the clients": """
import logfire
logfire.configure(send_to_logfire=False, console=False, additional_span_processors=[processor])
undo = [logfire.instrument_openai(client) for client in (client, async_client)]
switch_off = lambda: [each.__exit__(each.__enter__(), None, None) for each in undo]
""",
}


@pytest.mark.parametrize("we_come_first", [True, False])
@pytest.mark.parametrize("tracer", TRACERS)
def test_another_tracer_and_we_both_see_each_request_and_the_budget_holds(tracer, we_come_first):
    ours = "recorder = harnesslog.instrument(harnesses=['openai'])\n"
    code = f"""
import asyncio, os, harnesslog, openai
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

spans, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(processor := export.SimpleSpanProcessor(spans))
client, async_client = (kind(base_url=os.environ["URL"], api_key="x") for kind in (openai.OpenAI, openai.AsyncOpenAI))
{ours + TRACERS[tracer] if we_come_first else TRACERS[tracer] + ours}
with harnesslog.scope(budget=harnesslog.Budget(tokens=1500)):
    client.responses.create(model="gpt-5.5", input="a")
    asyncio.run(async_client.responses.create(model="gpt-5.5", input="b"))
    print(len(spans.get_finished_spans()))
    try:
        client.responses.create(model="gpt-5.5", input="refused")
    except harnesslog.BudgetExceeded:
        print("refused")
switch_off()
client.responses.create(model="gpt-5.5", input="c")
print(recorder.close(60))
"""
    with ScriptedCodex([Forever(say("Done.", usage=Tokens(900, 100)))]) as model:
        # An empty value lets Logfire load its pydantic plug-in, as it does for its users.
        out = run_program(model, code, URL=model.url, PYTHONWARNINGS="ignore", PYDANTIC_DISABLE_PLUGINS="")
        assert out.split() == ["2", "refused", "True"]
        assert endings(run for run in stored(model) if run.input) == completed(*"abc")
        assert len(model.ledger) == 3


def test_a_scope_and_its_budget_reach_the_thread_that_agno_streams_from():
    code = """
        import harnesslog
        from agno.agents.claude import ClaudeAgent

        harnesslog.instrument()
        agent = ClaudeAgent(name="helper", options=ClaudeAgentOptions(allowed_tools=["Bash"]))
        with harnesslog.scope(user_id="u2", budget=harnesslog.Budget(tokens=1500)):
            list(agent.run("Go.", stream=True))
    """
    with ScriptedClaude([Forever(shell("true", usage=Tokens(990, 10)))]) as model:
        finish(start(model, code, AGNO_TELEMETRY="false"))
        assert [(run.user_id, run.status) for run in stored(model)] == [("u2", "stopped")]
        assert len(model.ledger) == 2


def test_users_who_continue_one_history_in_pydantic_ai_each_get_a_run():
    code = """
        import os, harnesslog, pydantic, pydantic_ai
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        class Answer(pydantic.BaseModel):
            text: str

        harnesslog.instrument(harnesses=["openai"])
        model = OpenAIChatModel("gpt-5.5", provider=OpenAIProvider(base_url=os.environ["URL"], api_key="x"))
        agent, history = pydantic_ai.Agent(model, output_type=Answer), []
        for user in ("u1", "u2", None):
            with harnesslog.scope(user_id=user):
                history = agent.run_sync(f"From {user}.", message_history=history).all_messages()
    """
    with ScriptedCodex([call("final_result", {"text": text}) for text in "abc"]) as model:
        finish(start(model, code, URL=model.url))
        runs = stored(model)
    assert [(run.user_id, run.input, run.status) for run in runs] == [
        (user, f"From {user}.", "completed") for user in ("u1", "u2", None)
    ]
    assert [[tool.arguments["text"] for tool in run.tools] for run in runs] == [["a"], ["b"], ["c"]]
    assert [run.metrics.input_tokens for run in runs] == [served.usage.input_tokens for served in model.ledger]
    assert not any(map(warnings_of, runs))


def test_a_notebook_cell_that_is_run_twice_writes_and_warns_once_with_its_newest_settings():
    code = '''
        from IPython.core.interactiveshell import InteractiveShell

        CELL = """
        import harnesslog
        from harnesslog.sinks import JsonlSink
        def alert(warning):
            print(warning.type)
        recorders.append(harnesslog.instrument(["store", JsonlSink("runs.jsonl")], on_warning=alert, content={}))
        """
        shell = InteractiveShell(user_ns={"ask": ask, "recorders": []})
        for cell in (CELL.format(True), CELL.format(False), "ask('a');", "print(recorders[0].flush(60))"):
            shell.run_cell(cell).raise_error()
        shell.run_cell("recorders[1].close(60); ask('b');").raise_error()
    '''
    with ScriptedCodex([say("Cut", fault="cut"), Forever("Done.")]) as model:
        out = run_program(model, code)
        for runs in (stored(model), lines_of(model.cwd / "runs.jsonl")):
            assert [run.input for run in runs] == [None, "b"]
    assert out.split().count("retry") == 1 and "True" in out


@pytest.mark.parametrize("we_come_first", [True, False])
def test_sentry_and_we_both_reach_a_thread(we_come_first):
    ours, theirs = "harnesslog.instrument()", "sentry_sdk.init(auto_enabling_integrations=False)"
    code = f"""
        import threading, harnesslog, sentry_sdk

        {ours if we_come_first else theirs}
        {theirs if we_come_first else ours}
        sentry_sdk.set_tag("request", "r1")
        with harnesslog.scope(user_id="u1"):
            threading.Thread(target=lambda: ask(sentry_sdk.get_isolation_scope()._tags["request"])).start()
    """
    with ScriptedCodex(["Done."]) as model:
        run_program(model, code)
        assert [(run.user_id, run.input) for run in stored(model)] == [("u1", "r1")]

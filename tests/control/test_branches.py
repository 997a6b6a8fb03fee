import asyncio
import json

import pytest
from openai_codex import Codex
from starlette.testclient import TestClient

import harnesslog
from harnesslog import ControlError
from harnesslog.inspector import create_app
from harnesslog.store import NotFound
from harnesslog.testing import Forever, HttpError, Tokens, say
from tests.control.agents import ClaudeAgent, CodexAgent, cli, heard, run_once, settled, step, tokens

pytestmark = pytest.mark.binary

SCRIPT = [step("echo one"), "Answer one.", "Answer two.", Forever(say("Branched.", usage=Tokens(70, 7)))]


def two_turns(model):
    first = run_once(model, "Prompt one.", user_id="u7", session_id="ticket")
    run_once(model, "Prompt two.", first.native_session_id)
    return first


def assert_forked_after_the_first(model):
    assert "Answer one." in heard(model)
    assert "Prompt two." not in heard(model)
    assert "Answer two." not in heard(model)


def test_a_branch_leaves_out_later_turns_and_inherited_usage(agent):
    with agent(SCRIPT) as model:
        first = two_turns(model)
        mark = harnesslog.checkpoint(first.run_id, "Before the second turn.")
        child = asyncio.run(harnesslog.branch_async(mark, "Try another way.", options=model.settings()))
    assert_forked_after_the_first(model)
    assert (child.parent_run_id, child.checkpoint_id, child.user_id) == (first.run_id, mark.checkpoint_id, "u7")
    assert (child.input, child.content, child.tools, child.warnings) == ("Try another way.", "Branched.", [], [])
    assert (tokens(child), child.metrics.complete, len(model.ledger)) == (77, True, 4)
    assert child.session_id == child.native_session_id != first.native_session_id


def test_an_exact_branch_calls_no_model_and_can_be_resumed(agent):
    with agent(SCRIPT) as model:
        first = two_turns(model)
        child = harnesslog.branch(harnesslog.checkpoint(first.run_id, "Here."), options=model.settings())
        assert (child.status, child.parent_run_id, tokens(child), len(model.ledger)) == (
            "completed",
            first.run_id,
            0,
            3,
        )
        assert tokens(run_once(model, "Go on.", child.native_session_id)) == 77
    assert_forked_after_the_first(model)


def test_a_codex_branch_keeps_the_model_unless_it_is_given_another(db):
    with CodexAgent([Forever("Done.")]) as model:
        with harnesslog.scope() as scope, Codex(model.config()) as codex:
            codex.thread_start(model="gpt-5.5", developer_instructions="Talk like a pirate.").run("Go.")
        mark = harnesslog.checkpoint(settled(scope)[0].run_id, "Here.")
        harnesslog.branch(mark, "Again.", options=model.config())
        assert [served.model for served in model.ledger] == ["gpt-5.5"] * 2
        assert "Talk like a pirate." in heard(model)
        assert harnesslog.branch(mark, "Again.", options=model.config('model = "gpt-5.4"')).model == "gpt-5.4"


def test_inside_an_event_loop_a_claude_branch_names_its_twin(db):
    async def program():
        harnesslog.branch(mark, options=model.settings())

    with ClaudeAgent(["Done."]) as model:
        mark = harnesslog.checkpoint(run_once(model).run_id, "Here.")
        with pytest.raises(ControlError, match="branch_async"):
            asyncio.run(program())


def test_the_commands_mark_and_branch(agent, db):
    with agent(SCRIPT) as model:
        first = two_turns(model)
        mark = cli("checkpoint", first.run_id[:8], "Here.", "--db", db).stdout.strip()
        child = json.loads(cli("branch", mark[:8], "Again.", "--db", db, "--json", env=model.environ()).stdout)
        assert_forked_after_the_first(model)
        model.lose_sessions()
        failed = cli("branch", mark, "Again.", "--db", db, env=model.environ())
    assert (child["checkpoint_id"], child["content"]) == (mark, "Branched.")
    assert (failed.returncode, "Traceback" in failed.stderr, len(model.ledger)) == (1, False, 4)


def test_what_cannot_be_branched_is_refused(db):
    with CodexAgent(["Done."]) as model:
        run = run_once(model)
        with harnesslog.scope() as scope, pytest.raises(Exception, match="invalid"):
            model.run(resume="nonsense")
    with pytest.raises(ControlError, match="no turn in a saved conversation"):
        harnesslog.checkpoint(scope.wait()[0].run_id, "Here.")
    with pytest.raises(ControlError, match="needs a reason"):
        harnesslog.checkpoint(run.run_id, " ")
    with pytest.raises(NotFound, match="no checkpoint"):
        harnesslog.branch("%")
    with pytest.raises(ControlError, match="must be a CodexConfig"):
        harnesslog.branch(harnesslog.checkpoint(run.run_id, "Here."), options={})


@pytest.mark.parametrize(
    ("reply", "status", "words"), [("OK", "ok", "answered"), (HttpError(401), "failed", "authentication (HTTP 401)")]
)
def test_doctor_live_makes_one_call_through_each_harness_and_does_not_sit_out_retries(reply, status, words):
    with ClaudeAgent([Forever(reply)]) as claude, CodexAgent([Forever(reply)]) as codex:
        done = cli("doctor", "--live", "--json", env=claude.environ() | codex.environ())
    calls = [check for check in json.loads(done.stdout) if check["name"].endswith(" call")]
    assert [(check["status"], words in check["detail"]) for check in calls] == [(status, True)] * 2, calls
    assert done.returncode == (status == "failed")
    assert all(1 <= len(model.ledger) <= (1 if status == "ok" else 3) for model in (claude, codex))


def test_doctor_live_skips_a_harness_without_credentials():
    with ClaudeAgent(["OK"]) as claude, CodexAgent(["OK"]) as codex:
        done = cli("doctor", "--live", "--json", env=claude.environ() | codex.environ() | {"ANTHROPIC_API_KEY": ""})
    statuses = {check["name"]: check["status"] for check in json.loads(done.stdout)}
    assert (statuses["claude call"], statuses["codex call"], len(claude.ledger)) == ("skipped", "ok", 0)


def test_the_inspector_shows_checkpoints_branches_and_requests(db):
    with CodexAgent(SCRIPT) as model:
        run = run_once(model, operator=True)
        mark = harnesslog.checkpoint(run.run_id, "<b>Agreed</b>")
        child = harnesslog.branch(mark, "Again.", options=model.settings())
    harnesslog.checkpoint(child.run_id, "Later.")
    app = create_app(db, external_auth=True)
    with app.state.reader.store as store, TestClient(app, base_url="http://localhost") as client:
        store.add_action(run.run_id, "send", "Too late.")
        [listed] = client.get(f"/runs/{run.run_id}/checkpoints").json()["items"]
        [action] = client.get(f"/runs/{run.run_id}/actions").json()["items"]
        page = client.get(f"/ui/runs/{run.run_id}").text
        assert mark.checkpoint_id[:8] in client.get(f"/ui/runs/{child.run_id}").text
    assert [branch["run_id"] for branch in listed["branches"]] == [child.run_id]
    assert (action["text"], action["status"]) == ("Too late.", "expired")
    assert all(words in page for words in ("&lt;b&gt;Agreed", child.run_id, "Too late.", "not files"))
    shown = cli("show", run.run_id, "--db", db)
    assert all(words in shown.stdout for words in ("<b>Agreed</b>", "expired   send Too late.")), shown

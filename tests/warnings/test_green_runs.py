"""Runs that complete while something is wrong, and healthy runs that look like them."""

import sys
import threading
import time
from pathlib import Path

import pytest

from harnesslog import Budget
from harnesslog.testing import Forever, HttpError, Reply, Shell, Tokens, assert_no_warnings, call, say, shell
from tests.support.stages import warned

LOGIN = {"env": {"ANTHROPIC_API_KEY": "", "CLAUDE_CODE_OAUTH_TOKEN": "made-up-login"}}
SERVER = str(Path(__file__).parents[1] / "support/codex_mcp_server.py")
FAILS = shell("cat /no/such/file")


def cached(size, read=0, written=0):
    return {"usage": Tokens(size, 10, read, written)}


def quota(stage, percent):
    soon = str(int(time.time()) + 3600)
    if stage.harness.name == "codex":
        told = {"used-percent": str(percent), "window-minutes": "300", "reset-at": soon}
        return {f"x-codex-primary-{name}": value for name, value in told.items()}, {}
    told = {"status": "allowed", "representative-claim": "five_hour", "5h-reset": soon, "reset": soon}
    told["5h-utilization"] = str(percent / 100)
    return {f"anthropic-ratelimit-unified-{name}": value for name, value in told.items()}, LOGIN


@pytest.mark.parametrize(
    "steps",
    [
        [FAILS] * 5,
        [shell("echo a"), shell("echo b")] * 5,
        [shell("date +%T.%N; false")] * 5,
        [shell("echo Running 3 tests; date '+1 failed in 0.%Ns'")] * 5,
    ],
    ids=["one call", "a cycle", "with the time in its output", "with its exit code hidden"],
)
def test_a_loop_is_caught(either, steps):
    seen = either([*steps, "All done."], scope={"agent_id": "fixer", "user_id": "ann"})
    for run in seen.both:
        assert (run.status, warned(run)) == ("completed", {"tool_loop": "warning"})
        assert len(run.warnings[0].tool_call_ids) == len(steps)
    [heard] = seen.heard
    assert (heard.agent_id, heard.user_id, heard.session_id) == ("fixer", "ann", seen.run.session_id)


@pytest.mark.parametrize(
    "steps",
    [
        [FAILS] * 4,
        [shell("sleep 0.1; echo no")] * 6,
        [shell("echo 'deploy: in progress'")] * 6,
        [shell("echo x >> log; wc -l log")] * 6,
        [step for n in range(6) for step in (shell(f"echo {n} > value"), shell("test $(cat value) = 5"))],
        [Reply([Shell("false")] * 6)],
        [shell("date '+created order id=%N'")] * 6,
        [shell("echo 'ci/build pending'; exit 8")] * 6,
        [shell("sleep 0.1"), shell("cat ready")] * 6,
    ],
    ids=[
        "too few",
        "sleeping",
        "asking for a status",
        "progress",
        "a test after each edit",
        "all in one response",
        "new ids",
        "a status with an exit code",
        "sleeping in between",
    ],
)
def test_what_only_looks_like_a_loop_is_none(either, steps):
    assert [warned(run) for run in either([*steps, "Done."]).both] == [{}, {}]


def test_cells_that_call_nothing_can_loop(codex):
    cell = call("exec", "try { await tools.nope({}) } catch (error) { text(String(error)) }")
    assert [warned(run) for run in codex([cell] * 5 + ["Done."]).both] == [{"tool_loop": "warning"}] * 2


def test_a_threshold_can_be_set_and_a_type_switched_off(either):
    assert warned(either([FAILS] * 2 + ["Done."], recorder={"thresholds": {"tool_loop": 2}}).run)
    seen = either([FAILS] * 5 + ["Done."], recorder={"ignore_warnings": ["tool_loop"]})
    assert (seen.run.warnings, seen.heard) == ([], [])


def test_a_budget_stops_a_loop(either):
    script = [shell("sleep 0.2; cat /no/such/file")] * 40 + ["Gave up."]
    seen = either(script, scope={"budget": Budget(stop_on=["tool_loop"])})
    assert (seen.run.status, seen.run.stop_reason, seen.run.hooks) == ("stopped", "tool_loop", [])
    assert "tool_denied" not in warned(seen.run)
    assert len(seen.model.ledger) < 15


def test_a_budget_stops_a_stall(either):
    seen = either(
        [say("Never.", fault="hang")], scope={"budget": Budget(stop_on=["stalled"])}, recorder={"stall_timeout": 1}
    )
    assert (seen.run.status, seen.run.stop_reason) == ("stopped", "stalled")


def test_a_budget_stops_the_retries_of_a_bad_key(claude):
    seen = claude([Forever(HttpError(401))], scope={"budget": Budget(stop_on=["auth_failure"])})
    assert (seen.run.status, seen.run.stop_reason) == ("stopped", "auth_failure")


def test_a_stall_is_told_while_the_model_is_silent(either):
    heard = threading.Event()

    def silent(request):
        assert heard.wait(30)
        return "At last."

    run = either([silent], recorder={"stall_timeout": 1, "on_warning": lambda warning: heard.set()}).run
    assert (run.content, warned(run)) == ("At last.", {"stalled": "warning"})


def test_a_long_command_is_no_stall(either):
    assert warned(either([shell("sleep 6"), "Built."], recorder={"stall_timeout": 4}).run) == {}


def test_a_long_hook_is_no_stall(either):
    assert (
        warned(either(["Done."], commands={"Stop": "sleep 6"}, hook_timeout=60, recorder={"stall_timeout": 4}).run)
        == {}
    )


def test_a_server_that_does_not_start(either):
    seen = either([say("Added it.", delay=1), "Again."], "One.", "Two.", **either.harness.server("crm", "/no/such"))
    for run in seen.both if either.harness.name == "claude" else seen.runs:
        [server] = run.setup.mcp_servers
        assert (server.name, server.status, warned(run)) == ("crm", "failed", {"mcp_server_failed": "warning"})
        assert "such file" in server.error


def test_a_server_that_starts_is_listed_without_its_settings(either):
    run = either([say("Done.", delay=2)], **either.harness.server("orders", sys.executable, SERVER)).run
    assert ([(each.name, each.status) for each in run.setup.mcp_servers], warned(run)) == (
        [("orders", "connected")],
        {},
    )
    assert "of-the-server" not in run.model_dump_json()


def test_a_server_that_is_gone_at_a_resume_is_not_held_against_it(claude):
    def again(model, session):
        claude.harness.ask(model, "Again.", resume=session)

    seen = claude(["One.", "Two."], then=again, **claude.harness.server("crm", "/no/such"))
    assert [list(warned(run)) for run in seen.both] == [["mcp_server_failed"], []] * 2


def test_a_cache_that_stops_working_is_a_notice(either):
    script = [shell("true", **cached(60_000, 0, 59_000)), say("Done.", **cached(62_000, 0, 61_000))]
    for run in either(script).both:
        assert (warned(run), run.warnings[0].evidence) == ({"cache_miss": "notice"}, ["59,000 tokens"])
        assert_no_warnings(run)
        with pytest.raises(AssertionError, match="cache_miss"):
            assert_no_warnings(run, notices=True)


def test_a_cache_miss_between_two_runs_blames_no_set_up_that_is_the_same(either):
    script = [say("One.", **cached(60_000, 0, 59_000)), say("Two.", **cached(62_000, 0, 61_000))]
    seen = either(script, "One.", "Two.", files={either.harness.notes: "Use tabs."})
    messages = [[warning.message for warning in run.warnings] for run in seen.both]
    assert messages == [[], ["A large prefix that was in the cache was paid for again."]] * 2


def test_a_cache_miss_at_a_resume_names_its_cause(either):
    def again(model, session):
        other = {"claude": "claude-sonnet-5-6", "codex": "gpt-6.2-luna"}[either.harness.name]
        either.harness.ask(model, "Two.", resume=session, model=other)

    script = [say("One.", **cached(60_000, 0, 59_000)), Forever(say("Two.", **cached(62_000, 0, 61_000)))]
    for _, second in (seen := either(script, then=again)).runs, seen.imported:
        assert "the model changed" in second.warnings[0].message


def test_a_compaction_is_no_cache_miss(claude):
    main = [say("One.", **cached(42_000, 0, 41_000)), say("Two.", **cached(39_000, 15_000, 23_000))]
    seen = claude({"main": main, "compact": ["<summary>So far.</summary>"]}, "One.", "/compact", "Two.")
    assert [warned(run) for run in seen.both] == [{}] * 6


def test_a_provider_without_a_cache_misses_nothing(either):
    seen = either([shell("true", **cached(60_000)), say("Done.", **cached(61_000))])
    assert [warned(run) for run in seen.both] == [{}, {}]


@pytest.mark.parametrize(("percent", "expected"), [(97, {"quota_low": "warning"}), (40, {})])
def test_each_run_has_the_plans_quota(either, percent, expected):
    headers, options = quota(either, percent)
    seen = either([Forever(say("Done.", headers=headers))], "One.", "Two.", **options)
    for run in seen.both if either.harness.name == "codex" else seen.runs:
        assert ([(each.minutes, each.used) for each in run.quota], warned(run)) == ([(300, percent / 100)], expected)


def test_an_ephemeral_thread_has_its_quota_too(codex):
    run = codex([say("Done.", headers=quota(codex, 97)[0])], ephemeral=True).run
    assert warned(run) == {"quota_low": "warning"}


def test_a_context_that_is_nearly_full_is_a_notice(either):
    small = {"claude": {"model": "claude-haiku-4-5"}, "codex": {"overrides": ["model_context_window=200000"]}}
    for run in either([say("Done.", **cached(185_000))], **small[either.harness.name]).both:
        assert warned(run) == {"context_pressure": "notice"}


@pytest.mark.parametrize("model", ["claude-sonnet-5-6", "claude-sonnet-4-5[1m]"])
def test_a_large_window_is_under_no_pressure(claude, model):
    seen = claude([say("Done.", **cached(185_000))], model=model)
    assert ([warned(run) for run in seen.both], seen.run.setup.context_window) == ([{}, {}], 1_000_000)


def test_an_empty_answer(either):
    assert warned(either([shell("true"), Forever(Reply([""]))]).run) == {"empty_answer": "warning"}


def test_structured_output_and_a_local_command_are_no_empty_answers(claude):
    schema = {"type": "json_schema", "schema": {"type": "object"}}
    seen = claude([call("StructuredOutput", {"ok": True})], "Do it.", "/clear", output_format=schema)
    assert [warned(run) for run in seen.runs] == [{}, {}]

"""Import of rollouts: today's from the real binary, and older shapes written out by hand."""

import json
from pathlib import Path

import pytest
from openai_codex import Codex, Thread

from harnesslog.normalize.codex.history import CodexHistory, rollout_header
from harnesslog.normalize.frames import Frame
from harnesslog.testing import ScriptedCodex, call, shell
from tests.harnesses.codex.helpers import Offline, collab, eventually, imported, rollouts, served, spent

REPORTED = Path(__file__).with_name("reported")


@pytest.fixture(scope="module", params=["paginated", "legacy"])
def session(request, binary):
    """A thread whose second turn has a subagent that inherits its history, and then a fork of it."""
    main = ["One.", collab("spawn_agent", "spawn", task_name="a", message="Go."), collab("wait_agent"), "Two.", "Fork."]
    script = {"main": main, "subagent": [shell("true"), "Child."]}
    with ScriptedCodex(script) as model:
        with Codex(model.config()) as codex:
            thread = Thread(codex._client, codex._client.thread_start({"historyMode": request.param}).thread.id)
            thread.run("First.")
            thread.run("Second.")
            codex.thread_fork(thread.id).run("Third.")
        return model, *rollouts(model)


def test_the_first_line_tells_a_subagent_from_a_fork_and_from_other_files(session):
    _, parent, child, fork = session
    assert rollout_header(child[0]).parent_thread_id == rollout_header(parent[0]).thread_id
    assert rollout_header(fork[0]).parent_thread_id is None
    others = [b"", b"{", b"[1]", parent[1], b'{"type":"thread.started","thread_id":"a"}']
    assert [rollout_header(line) for line in others] == [None] * 5


def test_each_response_counts_once_and_copied_turns_say_so(session):
    model, parent, child, fork = session
    family, forked = imported(parent, child), imported(fork)
    own = [run for run, copied in zip(forked.runs, forked.copied, strict=True) if not copied]
    assert [run.input for run in [*family.runs, *own]] == ["First.", "Second.", "Third."]
    assert (spent(*family.runs, *own), family.skips, forked.skips) == (served(model), [], [])
    assert {run.native_turn_id for run in forked.runs[:-1]} <= {run.native_turn_id for run in family.runs}
    assert [actor.tool_call_id for actor in family.runs[1].actors] == [None, "spawn"]


def test_a_subagent_without_its_parent_keeps_only_its_own_work(session):
    model, _, child, _ = session
    [run] = imported(child).runs
    responses = [entry.response_id for entry in model.ledger if entry.lane == "subagent"]
    assert ([c.response_id for c in run.model_calls], run.content) == (responses, "Child.")


def test_a_run_settles_as_soon_as_the_file_moves_on(session):
    _, parent, _, _ = session
    second = [index for index, line in enumerate(parent) if b'"task_started"' in line[:200]][1]
    offline = Offline(CodexHistory())
    for line in parent[: second + 1]:
        offline.pipeline.feed(Frame("line", 0, line, "file"))
    assert [run.input for run in offline.runs] == ["First."]


def test_a_file_that_was_saved_again_or_damaged_reads_like_the_original(session):
    _, parent, child, _ = session

    def told(offline):
        return [run.model_dump(exclude={"run_id"}) for run in offline.runs]

    resaved = [json.dumps(json.loads(line), sort_keys=True).encode() + b"\r\n" for line in parent]
    junk = [b"\r\n", b"\x00\xff\n", b'{"type":"novelty","payload":{}}\n', b"[" * 100_000 + b"\n"]
    damaged = imported([b"\xef\xbb\xbf" + resaved[0], *resaved[1:5], *junk, *resaved[5:]], child)
    assert told(damaged) == told(imported(parent, child))
    assert len(damaged.skips) == 3


def test_usage_that_does_not_parse_is_warned_of(session):
    _, parent, _, _ = session
    changed = imported([line.replace(b'"usage":{', b'"spending":{') for line in parent])
    assert [warning.type for warning in changed.runs[0].warnings] == ["unrecognized_format"]
    assert not changed.runs[0].metrics.complete


def old(outer, **payload):
    return json.dumps({"timestamp": "2025-12-09T19:55:16.295Z", "type": outer, "payload": payload}).encode()


def count(total, last):
    usage = {"total_token_usage": total, "last_token_usage": last}
    return old(
        "event_msg", type="token_count", info={k: {"input_tokens": n, "output_tokens": 0} for k, n in usage.items()}
    )


OLD_TURN = [
    old("event_msg", type="user_message", message="Go."),
    old("turn_context", model="gpt-5.1"),
    old("event_msg", type="token_count", info=None),
    old("response_item", type="function_call", name="shell_command", arguments='{"command":"x"}', call_id="c"),
    count(10, 10),
    old("response_item", type="function_call_output", call_id="c", output="Exit code: 2\nOutput:\nExit code: 0"),
    count(10, 10),
    old("response_item", type="message", role="assistant", content=[{"type": "output_text", "text": "Done."}]),
    count(30, 20),
]


def test_repeated_counts_of_an_old_rollout_count_once_and_keep_their_ids_in_a_fork():
    [run] = imported([old("session_meta", id="parent"), *OLD_TURN]).runs
    assert (run.status, run.content, run.model, run.metrics.input_tokens) == ("completed", "Done.", "gpt-5.1", 30)
    assert [(tool.kind, tool.status, tool.exit_code) for tool in run.tools] == [("shell", "error", 2)]
    [copy] = imported([old("session_meta", id="fork", forked_from_id="parent"), *OLD_TURN]).runs
    [other] = imported([old("session_meta", id="other"), *OLD_TURN]).runs
    ids = [{c.response_id for c in each.model_calls} for each in (run, copy, other)]
    assert (ids[0] == ids[1], ids[0] & ids[2]) == (True, set())


def test_an_unwrapped_rollout_has_tools_and_unknown_usage():
    rows = [
        {"id": "thread", "timestamp": "2025-08-06T18:46:22.298Z", "instructions": None},
        {"record_type": "state"},
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "<environment_context>"}]},
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Go."}]},
        {"type": "function_call", "name": "shell", "arguments": "{}", "call_id": "c"},
        {"type": "function_call_output", "call_id": "c", "output": '{"output":"","metadata":{"exit_code":0}}'},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]},
    ]
    [run] = imported([json.dumps(row).encode() for row in rows]).runs
    assert (run.input, run.content, run.started_at.year, run.metrics.input_tokens) == ("Go.", "Done.", 2025, None)
    assert [(tool.status, tool.exit_code) for tool in run.tools] == [("ok", 0)]


@pytest.mark.binary
@pytest.mark.parametrize("yields", ['// @exec: {"yield_time_ms": 250}\n%s}));', "%s, yield_time_ms: 250}));"])
def test_a_command_of_a_cell_that_ends_after_the_next_turn_stays_with_its_own_run(yields):
    source = yields % 'text(await tools.exec_command({cmd: "until [ -e go ]; do sleep 0.05; done"'
    with ScriptedCodex([call("exec", source), "Started.", "Next."]) as model, Codex(model.config()) as codex:
        thread = codex.thread_start()
        thread.run("First.")
        thread.run("Second.")
        (model.cwd / "go").touch()
        eventually(lambda: any(b'"type":"CommandExecution"' in line for line in rollouts(model)[0]))
        first, second = imported(*rollouts(model)).runs
    cell, command = first.tools
    assert (command.status, command.parent_tool_call_id, second.tools) == ("ok", cell.tool_call_id, [])


def test_a_fork_that_is_joined_before_its_parent_leaves_the_parent_its_turns(session):
    _, parent, _, fork = session

    def own_turns(offline):
        runs = (run for run, copied in zip(offline.runs, offline.copied, strict=True) if not copied)
        return sorted((run.input, run.native_session_id, spent(run)) for run in runs)

    assert own_turns(imported([*fork, *parent])) == sorted(own_turns(imported(fork)) + own_turns(imported(parent)))


@pytest.mark.parametrize("restamped", [False, True])
@pytest.mark.parametrize(
    ("name", "tokens", "calls"),
    [
        ("interleaved-counters", (289_530, 2895), 5),
        ("replay-counts-only", (206_600, 1877), 4),
        ("spawn-replay-records-dropped", (44_600, 257), 4),
    ],
)
def test_totals_that_interleave_or_are_replayed_count_once(name, tokens, calls, restamped):
    """The files are made up, in the shapes of public bug reports. A copied row may get the time of its copying."""
    files = [path.read_bytes().splitlines() for path in sorted((REPORTED / name).iterdir())]
    for lines in files if restamped else ():
        lines[:] = [max(line[:40], lines[0][:40]) + line[40:] for line in lines]
    runs = imported(*files).runs
    assert (spent(*runs)[:2], sum(len(run.tools) for run in runs)) == (tokens, calls)

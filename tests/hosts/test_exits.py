"""The ways in which a process ends."""

import signal

import pytest

from harnesslog.testing import Forever, ScriptedCodex, Tokens, shell
from tests.support.collector import wait_until
from tests.support.programs import completed, endings, finish, lines_of, run_program, start, stored
from tests.support.recording import until_file, warnings_of

SET_UP = """
import os, signal, sys, threading, time, harnesslog
from harnesslog.sinks import JsonlSink

recorder = harnesslog.instrument(["store", JsonlSink("runs.jsonl")])
"""
GEVENT = "from gevent import monkey; monkey.patch_all()\n"
IN_A_TOOL = [shell(until_file("go"), usage=Tokens(500, 10)), "Done."]


def terminate_in_a_tool(model, code, then=lambda: None):
    process = start(model, code)
    try:
        wait_until((model.cwd / "go.started").exists)
        process.terminate()
        then()
        process.wait(60)
    finally:
        (model.cwd / "go").touch()
        out, _ = finish(process)
    return process.returncode, out


@pytest.mark.parametrize(
    "code",
    [
        SET_UP + "ask('Go.')",
        SET_UP + "threading.Thread(target=ask, args=['Go.']).start()",
        GEVENT + SET_UP + "ask('Go.')",
        SET_UP + GEVENT + "ask('Go.')",
    ],
    ids=["main thread", "other thread", "gevent before", "gevent after"],
)
def test_sigterm_delivers_an_open_run_to_every_sink_and_still_kills(code):
    with ScriptedCodex(IN_A_TOOL) as model:
        assert terminate_in_a_tool(model, code) == (-signal.SIGTERM, "")
        for [run] in (stored(model), lines_of(model.cwd / "runs.jsonl")):
            assert (run.status, run.metrics.complete) == ("lost", False)
            assert warnings_of(run) == {"error", "tool_effect_unknown"}


def test_a_sink_that_hangs_does_not_keep_a_terminated_program_alive():
    code = f"""{SET_UP}
class Hangs:
    def write(self, runs):
        threading.Event().wait()

harnesslog.instrument([Hangs()])
ask("Go.")
"""
    with ScriptedCodex(IN_A_TOOL) as model:
        assert terminate_in_a_tool(model, code)[0] == -signal.SIGTERM
        assert len(lines_of(model.cwd / "runs.jsonl")) == 1


HANDLER = """
import signal
def handle(number, frame):
    if callable(earlier):
        earlier(number, frame)
    open("go", "w").close()
earlier = signal.signal(signal.SIGTERM, handle)
"""


@pytest.mark.parametrize("code", [HANDLER + SET_UP, SET_UP + HANDLER], ids=["before", "after"])
def test_the_programs_own_handler_wins_even_if_it_passes_the_signal_on(code):
    with ScriptedCodex(IN_A_TOOL) as model:
        assert terminate_in_a_tool(model, code + "print(ask('Go.'))") == (0, "Done.\n")
        assert endings(stored(model)) == completed("Go.")


def test_closing_the_last_recorder_gives_everything_back():
    code = f"""
import concurrent.futures, os, signal, threading
def patched():
    pool = concurrent.futures.ThreadPoolExecutor
    methods = vars(threading.Thread)["start"], vars(pool)["submit"]
    return signal.getsignal(signal.SIGTERM), os._exit, signal.raise_signal, *methods
before = patched()
{SET_UP}
assert not any(now is then for now, then in zip(patched(), before))
assert recorder.close()
assert all(now is then for now, then in zip(patched(), before))
"""
    with ScriptedCodex([]) as model:
        run_program(model, code, PYDANTIC_DISABLE_PLUGINS=1)  # Logfire's plugin wraps os._exit too


def test_os_exit_delivers_and_keeps_its_status():
    with ScriptedCodex(["Done."]) as model:
        process = start(model, SET_UP + "ask('Go.'); os._exit(7)")
        assert (finish(process), process.returncode) == (("", ""), 7)
        assert endings(lines_of(model.cwd / "runs.jsonl")) == completed("Go.")


def test_a_pool_that_terminates_its_workers_loses_nothing():
    code = f"""{SET_UP}
import multiprocessing
with harnesslog.scope(user_id="u1"), multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map(ask, "abc")
"""
    with ScriptedCodex([Forever("Done.")]) as model:
        run_program(model, code)
        assert endings(runs := lines_of(model.cwd / "runs.jsonl")) == completed(*"abc")
        assert {run.user_id for run in runs} == {"u1"}


def test_a_child_that_is_terminated_as_it_is_forked_dies():
    code = f"""{SET_UP}
for _ in range(50):
    if (child := os.fork()) == 0:
        time.sleep(30)
        os._exit(0)
    os.kill(child, signal.SIGTERM)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGTERM
"""
    with ScriptedCodex([]) as model:
        run_program(model, code)

"""The ways in which a process ends."""

import signal
import sys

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
        # Python refuses to import the SDK once the main thread has ended.
        SET_UP + "import openai_codex; threading.Thread(target=ask, args=['Go.']).start()",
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


def test_sigterm_may_interrupt_the_greenlet_of_a_sink():
    code = f"""{GEVENT}
import os, signal, time, harnesslog
from harnesslog.sinks import JsonlSink

class Interrupted(JsonlSink):
    def progress(self, runs):
        while not os.path.exists("go.started"):
            time.sleep(0.02)
        if not vars(self).get("was_interrupted"):
            self.was_interrupted = True
            signal.raise_signal(signal.SIGTERM)

harnesslog.instrument([Interrupted("runs.jsonl")])
ask("Go.")
"""
    with ScriptedCodex(IN_A_TOOL) as model:
        process = start(model, code)
        process.wait(60)
        (model.cwd / "go").touch()
        finish(process)
        assert (process.returncode, len(lines_of(model.cwd / "runs.jsonl"))) == (-signal.SIGTERM, 1)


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


POLITE = """
if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
    signal.signal(signal.SIGTERM, lambda *_: open("go", "w").close())
"""
DIES_AS_BEFORE = """
def handle(number, frame):
    print("cleaned up", flush=True)
    if callable(earlier):
        earlier(number, frame)
    else:
        signal.signal(number, earlier)
        os.kill(os.getpid(), number)
earlier = signal.signal(signal.SIGTERM, handle)
"""


def test_a_program_that_sets_its_handler_only_over_the_default_gets_to_set_it():
    with ScriptedCodex(IN_A_TOOL) as model:
        assert terminate_in_a_tool(model, SET_UP + POLITE + "print(ask('Go.'))") == (0, "Done.\n")


def test_a_handler_that_was_set_from_c_is_left_alone():
    code = "import faulthandler, signal, sys\nfaulthandler.register(signal.SIGTERM, sys.__stdout__)\n" + SET_UP
    with ScriptedCodex(IN_A_TOOL) as model:
        status, out = terminate_in_a_tool(model, code + "print(ask('Go.'))", (model.cwd / "go").touch)
    assert status == 0 and "most recent call first" in out


def test_a_handler_that_goes_back_to_the_default_in_order_to_die_does_die_and_loses_nothing():
    with ScriptedCodex(IN_A_TOOL) as model:
        assert terminate_in_a_tool(model, SET_UP + DIES_AS_BEFORE + "ask('Go.')") == (-signal.SIGTERM, "cleaned up\n")
        assert len(lines_of(model.cwd / "runs.jsonl")) == 1


def test_a_child_that_records_nothing_can_be_terminated_inside_c():
    code = f"""{SET_UP}
import hashlib
reading, writing = os.pipe()
if (child := os.fork()) == 0:
    os.write(writing, b"x")
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
os.read(reading, 1)
os.kill(child, signal.SIGTERM)
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGTERM
"""
    with ScriptedCodex([]) as model:
        run_program(model, code)


@pytest.mark.parametrize("earlier", ["a", ""])
@pytest.mark.skipif(sys.version_info[:2] == (3, 12), reason="this Python starts no thread while it exits")
def test_a_run_in_the_programs_own_exit_handler_is_recorded(earlier):
    code = f"{SET_UP}import atexit, openai_codex\natexit.register(ask, 'z')\nlist(map(ask, {earlier!r}))"
    with ScriptedCodex([Forever("Done.")]) as model:
        run_program(model, code)
        assert endings(stored(model)) == completed(*earlier, "z")


def test_closing_the_last_recorder_gives_everything_back():
    code = f"""
import _signal, concurrent.futures, os, signal, threading
def patched():
    pool = concurrent.futures.ThreadPoolExecutor
    methods = vars(threading.Thread)["start"], vars(pool)["submit"]
    return _signal.getsignal(signal.SIGTERM), os._exit, signal.signal, signal.getsignal, *methods
before = patched()
{SET_UP}
assert not any(now is then for now, then in zip(patched(), before))
assert recorder.close()
assert all(now is then for now, then in zip(patched(), before))
"""
    with ScriptedCodex([]) as model:
        run_program(model, code)


def test_os_exit_delivers_and_keeps_its_status():
    with ScriptedCodex(["Done."]) as model:
        process = start(model, SET_UP + "ask('Go.'); os._exit(7)")
        assert (finish(process), process.returncode) == (("", ""), 7)
        assert endings(lines_of(model.cwd / "runs.jsonl")) == completed("Go.")


def test_a_pool_that_terminates_its_workers_loses_nothing():
    code = f"""{SET_UP}
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

def in_a_thread(prompt):
    with ThreadPoolExecutor(1) as threads:
        threads.submit(ask, prompt).result()

for job, prompts in ((ask, "ab"), (in_a_thread, "c")):
    with harnesslog.scope(user_id="u1"), multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(job, prompts)
"""
    with ScriptedCodex([Forever("Done.")]) as model:
        run_program(model, code)
        assert endings(runs := lines_of(model.cwd / "runs.jsonl")) == completed(*"abc")
        assert {run.user_id for run in runs} == {"u1"}


def test_a_sigterm_that_does_not_interrupt_the_wait_for_a_pools_lock_still_ends_the_process():
    """A signal that another thread takes leaves the main thread as one that came just before it blocked does."""
    code = f"""{SET_UP}
import multiprocessing

lock = multiprocessing.get_context("fork").Lock()
lock.acquire()
threading.Timer(0.1, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGTERM)).start()
with lock:
    pass
"""
    with ScriptedCodex([]) as model:
        finish(process := start(model, code))
        assert process.returncode == -signal.SIGTERM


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

"""Forks at any moment, and gevent's patches at any moment."""

import pytest

from harnesslog.testing import Forever, ScriptedClaude, ScriptedCodex, shell
from tests.support.collector import Receiver
from tests.support.postgres import db, postgres_url  # noqa: F401
from tests.support.programs import completed, endings, lines_of, run_program, stored

# Python 3.12 warns of any fork in a program that has threads.
QUIET = {"PYTHONWARNINGS": "ignore"}
PATCH = "from gevent import monkey; monkey.patch_all(ssl=False)\n"
SET_UP = """
import os, sys, threading, time, harnesslog
from harnesslog.sinks import JsonlSink

recorder = harnesslog.instrument(["store", JsonlSink("runs.jsonl")], on_warning=print, harnesses=["codex", "openai"])
"""


@pytest.mark.parametrize("model", [ScriptedClaude, ScriptedCodex])
def test_nothing_is_imported_on_our_threads(model, db):  # noqa: F811
    code = """
        import inspect, sys, threading, harnesslog
        from harnesslog.sinks import JsonlSink

        class Spy:
            def find_spec(self, name, path, target=None):
                if threading.current_thread().name.startswith("harnesslog"):
                    print(name, "on", threading.current_thread().name, file=sys.stderr)

        sys.meta_path.insert(0, Spy())
        recorder = harnesslog.instrument(["store", "otel", "log", JsonlSink("runs.jsonl")])
        with harnesslog.scope(retry_of="another", operator=True, budget=harnesslog.Budget(tokens=10**9)):
            if inspect.iscoroutine(answer := ask("The password=hunter2222 is secret.")):
                asyncio.run(answer)
        assert recorder.close(60)
    """
    with model([shell("sleep 1"), "Done."]) as model, Receiver() as collector:
        run_program(model, code, HARNESSLOG_DB=db, **collector.environment())


def test_children_that_are_forked_while_the_parent_records_each_deliver_their_own_run():
    code = f"""{SET_UP}
from openai import OpenAI

def request(prompt):
    with OpenAI(base_url=os.environ["URL"], api_key="unused") as client:
        client.responses.create(model="gpt-5.5", input=prompt + " token=a1b2c3d4e5f6" * 2000)

children = []
for number in range(20):
    request(f"parent{{number}}")
    time.sleep(number / 1000)  # so that each fork meets our threads at another step
    if (child := os.fork()) == 0:
        request(f"child{{number}}")
        os._exit(not recorder.flush(60))
    children.append(child)
assert [os.waitpid(child, 0)[1] for child in children] == [0] * 20
assert recorder.close(60)
"""
    with ScriptedCodex([Forever("Done.")]) as model:
        run_program(model, code, URL=model.url, **QUIET)
        for runs in (stored(model), lines_of(model.cwd / "runs.jsonl")):
            prompts = sorted(run.input.split()[0] for run in runs)
            assert prompts == sorted(f"{who}{number}" for who in ("parent", "child") for number in range(20))


def test_a_fork_waits_for_no_sink():
    code = """
        import os, threading, harnesslog

        class Slow:
            def warm_up(self):
                warming.set()
                assert forked.wait(60)

            def write(self, runs):
                print(forked.is_set())

        warming, forked = threading.Event(), threading.Event()
        harnesslog.instrument([Slow()])
        ask("Go.")
        warming.wait()
        os.fork() or os._exit(0)
        forked.set()
    """
    with ScriptedCodex(["Done."]) as model:
        assert run_program(model, code, **QUIET) == "True\n"


def test_a_child_that_was_forked_inside_a_transaction_refuses_the_store_and_the_parent_goes_on():
    code = """
        import os, threading
        from harnesslog.store import Store, StoreError, StoreWriter, forks

        forks.FORK_WAITS_SECONDS, inside, forked = 0.05, threading.Event(), threading.Event()
        writer = StoreWriter()
        thread = threading.Thread(target=writer.transact, args=[lambda _: inside.set() or forked.wait()])
        thread.start()
        inside.wait()
        if os.fork() == 0:
            try:
                Store().count()
            except StoreError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        forked.set()
        thread.join()
        print(Store().count())
    """
    with ScriptedCodex([]) as model:
        refusal, count = run_program(model, code, **QUIET).splitlines()
    assert "forked in the middle of a transaction" in refusal and count == "0"


@pytest.mark.parametrize(
    "code",
    [PATCH + SET_UP + "ask('a')\n", SET_UP + PATCH + "ask('a')\n", SET_UP + "ask('a')\n" + PATCH],
    ids=["before instrument", "after instrument", "after a run"],
)
def test_gevent_may_patch_at_any_time(code):
    code += """
import gevent
with harnesslog.scope(user_id="u1", budget=harnesslog.Budget(tokens=10**9)) as scope:
    gevent.joinall([gevent.spawn(ask, prompt) for prompt in "bc"], raise_error=True)
print([run.user_id for run in scope.wait(60)], recorder.flush(60))
"""
    with ScriptedCodex([Forever("Done.")]) as model:
        assert run_program(model, code, **QUIET) == "['u1', 'u1'] True\n"
        assert endings(stored(model)) == completed(*"abc")


def test_a_recorder_and_a_tracked_scope_may_begin_after_gevent_has_found_our_threads_running():
    code = """
second = harnesslog.instrument([JsonlSink("second.jsonl")])
with harnesslog.scope(track_files=True) as scope:
    ask("b")
[run] = scope.wait(20)
print([os.path.basename(each.path) for each in run.artifacts if not each.path.endswith(".jsonl")], second.flush(20))
"""
    with ScriptedCodex(["Done.", shell("echo 1 > one"), "Done."]) as model:
        assert run_program(model, SET_UP + "ask('a')\n" + PATCH + code, **QUIET) == "['one'] True\n"
        assert endings(lines_of(model.cwd / "second.jsonl")) == completed("b")


def test_a_flush_under_gevent_survives_any_interleaving_with_our_older_threads():
    code = """
second = harnesslog.instrument([JsonlSink("second.jsonl")])
ask("b")
sys.setswitchinterval(1e-6)
print(all(recorder.flush(60) and second.flush(60) for _ in range(1000)))
"""
    with ScriptedCodex([Forever("Done.")]) as model:
        assert run_program(model, SET_UP + "ask('a')\n" + PATCH + code, **QUIET) == "True\n"


def test_greenlets_that_survive_a_fork_do_not_deliver_the_parents_run_again():
    code = f"""{PATCH}{SET_UP}
class Down(JsonlSink):
    def write(self, runs):
        if os.getpid() == parent and not os.path.exists("up"):
            raise ConnectionError
        super().write(runs)

import logging; logging.disable()
parent, second = os.getpid(), harnesslog.instrument([Down("second.jsonl")])
ask("parent")
assert not second.flush(0.5)
if os.fork() == 0:
    ask("child")
    time.sleep(1.5)  # longer than the pause before the parent's next try
    os._exit(0)
os.wait()
open("up", "w").close()
assert second.flush(60)
"""
    with ScriptedCodex([Forever("Done.")]) as model:
        run_program(model, code, **QUIET)
        assert endings(lines_of(model.cwd / "second.jsonl")) == completed("parent", "child")

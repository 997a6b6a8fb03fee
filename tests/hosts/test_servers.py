"""Web servers and task queues, each with its real package."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harnesslog.testing import Forever, ScriptedClaude, ScriptedCodex
from tests.support.collector import wait_until
from tests.support.programs import completed, endings, free_port, get, lines_of, run_program, serving, stored

WSGI = """
import harnesslog
from harnesslog.sinks import JsonlSink

harnesslog.instrument(["store", JsonlSink("runs.jsonl")])

def app(environ, start_response):
    prompt = environ["PATH_INFO"][1:]
    with harnesslog.scope(user_id=prompt):
        answer = ask(prompt) if prompt else "up"
    start_response("200 OK", [])
    return [answer.encode()]
"""


def test_uvloop_with_first_runs_that_overlap():
    code = """
        import harnesslog, uvloop
        recorder = harnesslog.instrument()

        async def later(tenths):
            await asyncio.sleep(tenths / 10)
            await ask(str(tenths))

        async def main():
            await asyncio.gather(*map(later, range(4)))
            print(await recorder.flush_async(30))

        uvloop.run(main())
    """
    with ScriptedClaude([Forever("Done.")]) as model:
        assert run_program(model, code) == "True\n"
        assert endings(stored(model)) == completed(*"0123")


@pytest.mark.parametrize(
    "flags", ["-k gevent --preload", "-k gevent", "-k gthread --threads 3 --preload", "-k sync --max-requests 1"]
)
def test_gunicorn(flags):
    port = free_port()
    with ScriptedCodex([Forever("Done.")]) as model, ThreadPoolExecutor(3) as pool:
        with serving(model, WSGI, "gunicorn", "app:app", "-b", f"127.0.0.1:{port}", *flags.split()):
            wait_until(lambda: get(port, "a"))
            assert list(pool.map(get, [port] * 3, "bcd")) == [b"Done."] * 3
        for runs in (stored(model), lines_of(model.cwd / "runs.jsonl")):
            assert endings(runs) == completed(*"abcd")
            assert [run.user_id for run in runs] == [run.input for run in runs]


@pytest.mark.parametrize("flags", ["--max-tasks-per-child=1", "--pool=gevent"])
def test_celery(flags):
    code = """
        import celery, harnesslog
        from harnesslog.sinks import JsonlSink

        harnesslog.instrument(["store", JsonlSink("runs.jsonl")])
        app = celery.Celery("app", broker="filesystem://")
        app.conf.broker_transport_options = {"data_folder_in": "queue", "data_folder_out": "queue"}

        @app.task(name="work")
        def work(prompt):
            ask(prompt)
            open(f"{prompt}.done", "w").close()

        if __name__ == "__main__":
            for prompt in "abcd":
                work.delay(prompt)
    """
    worker = ("-A", "app", "worker", "-c", "1", "--without-mingle", "--without-gossip", flags)
    with ScriptedCodex([Forever("Done.")]) as model:
        (model.cwd / "queue").mkdir()
        run_program(model, code)
        with serving(model, code, "celery", *worker, C_FORCE_ROOT=1):
            wait_until(lambda: len(list(model.cwd.glob("*.done"))) == 4)
        for runs in (stored(model), lines_of(model.cwd / "runs.jsonl")):
            assert endings(runs) == completed(*"abcd")

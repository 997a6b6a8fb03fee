"""Where a scope reaches, and where it must not."""

import asyncio
import multiprocessing.pool
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import anyio
import pytest
from openai import OpenAI

import harnesslog
from harnesslog import scope
from harnesslog.runtime import context
from harnesslog.sinks import MemorySink
from harnesslog.testing import DUMMY_KEY, Forever, ScriptedCodex
from tests.support.programs import run_program, stored
from tests.support.recording import DEADLINE


@pytest.fixture
def label():
    """A function that makes a request, and returns the user and the metadata that it was recorded with."""

    def request(*_):
        with scope() as own:
            client.responses.create(model="gpt-5.5", input="Hi.")
        [run] = own.wait(DEADLINE)
        return run.user_id, *sorted(run.metadata.keys() - {"sdk", "versions"})

    with (
        ScriptedCodex([Forever("Hi.")]) as model,
        harnesslog.instrument([MemorySink()], harnesses=["openai"]),
        OpenAI(base_url=model.url, api_key=DUMMY_KEY) as client,
    ):
        yield request


def of(user):
    return scope(user_id=user, metadata={user: True})


def stream(user):
    with of(user):
        yield


def test_a_thread_keeps_the_scope_that_it_was_started_in(label):
    class Subclass(threading.Thread):
        def run(self):
            ended.wait(DEADLINE)
            seen.append(label())

    seen, ended = [], threading.Event()
    with of("u1"):
        threads = [Subclass(), threading.Timer(0, lambda: seen.append(label()))]
        for thread in threads:
            thread.start()
    ended.set()
    for thread in threads:
        thread.join()
    assert seen == [("u1", "u1")] * 2
    assert not any("run" in vars(thread) for thread in threads)


def test_a_job_that_names_another_user_stays_inside_a_scope_that_has_ended(label):
    def work():
        ended.wait(DEADLINE)
        with of("u2"):
            return label()

    ended = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with of("admin"):
            job = pool.submit(work)
        ended.set()
        assert job.result() == ("u2", "admin", "u2")


@pytest.mark.parametrize(
    ("make", "run"),
    [
        (ThreadPoolExecutor, lambda pool, job: pool.submit(job).result()),
        (ThreadPoolExecutor, lambda pool, job: next(pool.map(job, [1]))),
        (multiprocessing.pool.ThreadPool, lambda pool, job: pool.apply(job)),
        (multiprocessing.pool.ThreadPool, lambda pool, job: pool.apply_async(func=job).get()),
        (multiprocessing.pool.ThreadPool, lambda pool, job: pool.map(job, [1])[0]),
        (multiprocessing.pool.ThreadPool, lambda pool, job: next(pool.imap(job, [1]))),
    ],
)
def test_a_pools_job_has_its_submitters_scope_and_the_thread_keeps_none(label, make, run):
    with of("u1"):
        pool = make(1)
        assert run(pool, label) == ("u1", "u1")
    with pool:
        assert run(pool, label) == (None,)
        with of("u2"):
            assert run(pool, label) == ("u2", "u2")


def test_a_job_that_leaves_a_scope_open_does_not_pass_it_to_the_next(label):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(next, suspended := stream("u1")).result()
        assert pool.submit(label).result() == (None,)
        suspended.close()


def test_an_event_loops_threads_get_each_callers_scope(label):
    async def main():
        for offload in (anyio.to_thread.run_sync, lambda job: asyncio.get_running_loop().run_in_executor(None, job)):
            with of("u1"):
                assert await offload(label) == ("u1", "u1")
            assert await offload(label) == (None,)

    asyncio.run(main())


@pytest.mark.binary
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_job_in_a_pool_of_processes_has_its_submitters_labels(method):
    code = f"""
        import multiprocessing, harnesslog
        from concurrent.futures import ProcessPoolExecutor

        harnesslog.instrument()
        if __name__ == "__main__":
            with ProcessPoolExecutor(1, multiprocessing.get_context({method!r})) as pool:
                for user in ("u1", "u2"):
                    with harnesslog.scope(user_id=user, metadata={{"unpicklable": lambda: None}}):
                        pool.submit(ask, user).result()
                pool.submit(ask, "nobody").result()
    """
    with ScriptedCodex([Forever("Done.")]) as model:
        run_program(model, code, PYTHONWARNINGS="ignore")
        assert [run.user_id for run in stored(model)] == ["u1", "u2", None]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_blocks_may_end_in_any_order(label, order):
    streams = [stream("u0"), stream("u1")]
    for each in streams:
        next(each)
    streams[order[0]].close()
    assert label() == (f"u{order[1]}",) * 2
    streams[order[1]].close()
    assert label() == (None,)


def test_a_block_that_is_ended_from_elsewhere_leaves_its_opener_and_stays_with_the_work_that_it_started(label):
    async def later():
        await ended.wait()
        return await asyncio.create_task(asyncio.to_thread(label))

    async def close(suspended):
        suspended.close()

    async def main():
        next(suspended := stream("u1"))
        started_inside = asyncio.create_task(later())
        await asyncio.create_task(close(suspended))
        started_after = asyncio.create_task(later())
        ended.set()
        return label(), await started_after, await started_inside

    ended = asyncio.Event()
    assert asyncio.run(main()) == ((None,), (None,), ("u1", "u1"))

    next(suspended := stream("u2"))
    copy_context().run(suspended.close)
    assert label() == (None,)


def test_a_block_that_is_ended_from_elsewhere_while_its_opener_runs_leaves_it_too(label, caplog):
    def opener():
        next(suspended := stream("u1"))
        copy_context().run(suspended.close)
        return label()

    context._warn_of_unused_scope.cache_clear()
    assert copy_context().run(opener) == (None,)
    assert "no prompt was sent inside it" in caplog.text


def test_our_own_threads_are_in_no_scope(label):
    class Asks:
        def write(self, runs):
            if not seen:
                seen.append(label())

    seen = []
    with harnesslog.instrument([Asks()], harnesses=["openai"]) as recorder, of("u1"):
        label()
        assert recorder.flush(DEADLINE)
    assert seen == [(None,)]


def test_a_scope_may_be_entered_with_async_with(label):
    async def program():
        async with scope(user_id="ann"):
            inside = label()
        return inside, label()

    assert asyncio.run(program()) == (("ann",), (None,))

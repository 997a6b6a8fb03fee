"""Where Codex keeps rollouts: `sessions/YYYY/MM/DD/rollout-<local time>-<thread id>.jsonl` under its home.

A thread's id begins with the time it was made, so finding its file never takes more than a look at three days. A thread
that was reverted goes on in `rollout-<local time>-<thread id>_<rollout id>.jsonl`, in the folder of that day.
"""

import os
import re
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path

from harnesslog._files import file_uri
from harnesslog.harnesses.opening import shared
from harnesslog.normalize.codex.rows import RolloutHeader, rollout_header

_SUFFIX = ".jsonl"
_BLOCK_BYTES = 1 << 18
_MODEL = re.compile(rb'"model":"[^"\\]*"')
_NAME = re.compile(r"([0-9a-f-]{36})(?:_[0-9a-f-]{36})?\.jsonl\Z")
_DAY_SECONDS = 24 * 3600
_ZONE_SECONDS = 14 * 3600  # the process may keep a time zone other than ours


def codex_home(env: Mapping[str, str], cwd: str | None = None) -> str:
    """The folder that a Codex process with this whole environment uses."""
    user_home = env.get("HOME") or env.get("USERPROFILE") or os.path.expanduser("~")
    return os.path.abspath(os.path.join(cwd or "", env.get("CODEX_HOME") or os.path.join(user_home, ".codex")))


def made_at(thread_id: str) -> float | None:
    try:
        return int(thread_id[:13].replace("-", ""), 16) / 1000 if thread_id[14:15] == "7" else None
    except ValueError:
        return None


def guess_rollout(home: str, thread_id: str) -> str | None:
    """Finds the file without listing a folder, if the process keeps our time zone."""
    if made := made_at(thread_id):
        for moment in (made, made + 1, made - 1):
            name = time.strftime("%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S", time.localtime(moment))
            if os.path.exists(path := os.path.join(home, "sessions", f"{name}-{thread_id}{_SUFFIX}")):
                return path
    return None


def find_rollout(home: str, thread_id: str) -> str | None:
    if path := guess_rollout(home, thread_id):
        return path
    around = rollouts_around(home, [made_at(thread_id) or time.time()])
    return next((path for other_id, path in around if other_id == thread_id), None)


def latest_rollout(home: str, thread_id: str) -> str | None:
    """Finds the file that an older thread is now written to. This searches every day since the thread was made."""
    now = int(time.time())
    days = [*range(int(made_at(thread_id) or now), now, _DAY_SECONDS), now]
    own = [path for other_id, path in rollouts_around(home, days) if other_id == thread_id]
    return max(own, key=lambda path: path.removesuffix(_SUFFIX)[-36:], default=None)  # ids sort by time


def rollouts_around(home: str, moments: Iterable[float]) -> Iterator[tuple[str, str]]:
    """The thread id and the path of each rollout that was begun on the day of one of the moments."""
    shifted = (moment + shift for moment in moments for shift in (-_ZONE_SECONDS, 0, _ZONE_SECONDS))
    for day in sorted({time.strftime("%Y/%m/%d", time.gmtime(moment)) for moment in shifted}):
        folder = os.path.join(home, "sessions", day)
        with suppress(OSError):
            for name in os.listdir(folder):
                if found := _NAME.search(name):
                    yield found[1], f"{folder}/{name}"


def last_context(path: str, end: int) -> bytes | None:
    """The last `turn_context` row before the offset, cut down to its model."""
    with suppress(OSError), open(path, "rb", opener=shared) as file:
        for start in reversed(range(0, end, _BLOCK_BYTES)):
            file.seek(start)
            block = file.read(min(_BLOCK_BYTES, end - start)) + (file.readline() if start + _BLOCK_BYTES < end else b"")
            _, found, rest = block.rpartition(b'"type":"turn_context"')
            if found and (model := _MODEL.search(rest.partition(b"\n")[0])):
                return b'{"type":"turn_context","payload":{%b}}\n' % model[0]
    return None


def memory_work(home: str, thread_id: str, since: float) -> Iterator[bytes]:
    """Gives a row that harnesslog makes up, if the thread has caused Codex to write memories.

    The model calls for that are in no message and in no rollout. Only Codex's table of jobs shows that there were any.
    """
    if not any(os.path.isdir(os.path.join(home, name)) for name in ("memories", "memories_v2")):
        return
    query = "SELECT 1 FROM jobs WHERE worker_id = ? AND started_at >= ?"
    for path in Path(home).glob("memories*.sqlite"):
        with suppress(sqlite3.Error), closing(sqlite3.connect(f"{file_uri(path)}?mode=ro", 0.1, uri=True)) as jobs:
            if jobs.execute(query, (thread_id, int(since))).fetchone():
                yield b'{"type":"memory_job","payload":{}}\n'


def header_of(path: str) -> RolloutHeader | None:
    try:
        return _whole_header(path)
    except (OSError, EOFError):
        return None


@lru_cache(maxsize=4096)
def _whole_header(path: str) -> RolloutHeader | None:
    """Raises if the file has no first line yet, so that the cache does not keep that answer."""
    with open(path, "rb", opener=shared) as file:
        line = file.readline()
    if not line.endswith(b"\n"):
        raise EOFError(path)
    return rollout_header(line)

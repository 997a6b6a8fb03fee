"""The rollouts of one `codex exec` process."""

import time
from collections.abc import Iterator, Mapping

from harnesslog.harnesses.codex.files import (
    codex_home,
    header_of,
    latest_rollout,
    made_at,
    memory_work,
    rollouts_around,
)
from harnesslog.harnesses.tail import Tail
from harnesslog.normalize.codex.history import in_time_order, timed
from harnesslog.normalize.codex.setup_rows import as_earlier
from harnesslog.normalize.frames import Frame


class ExecRollouts:
    """Implements `Transcripts` for `CodexExec`. Make it before the process starts, from its whole environment.

    It gives each file's first line and the rows written since, for the thread and for all its descendants.
    """

    def __init__(self, env: Mapping[str, str]) -> None:
        self._home = codex_home(env)
        self._launched_at = time.time()
        seconds = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(self._launched_at))
        self._since = f"{seconds}.{int(self._launched_at % 1 * 1000):03}Z".encode()
        self._tails: dict[str, Tail] = {}

    def read(self, source: str) -> Iterator[Frame]:
        if source not in self._tails and (path := latest_rollout(self._home, source)):
            self._tails[source] = Tail(path)
        if self._tails:
            self._find_descendants(source)
        yield from in_time_order([self._news(thread_id, tail) for thread_id, tail in self._tails.items()])
        for row in memory_work(self._home, source, self._launched_at) if self._tails else ():
            yield Frame("line", 0, row, source)

    def close(self) -> None:
        for tail in self._tails.values():
            tail.close()

    def _find_descendants(self, root_id: str) -> None:
        moments = (made_at(root_id) or self._launched_at, self._launched_at, time.time())
        # Ids sort by time, so a parent is found before its children.
        for thread_id, path in sorted(rollouts_around(self._home, moments)):
            if thread_id > root_id and thread_id not in self._tails:
                header = header_of(path)
                if header and header.parent_thread_id in self._tails:
                    self._tails[thread_id] = Tail(path)

    def _news(self, thread_id: str, tail: Tail) -> Iterator[Frame]:
        is_first = tail.offset == 0
        for written_at, frame in timed(tail.read(thread_id)):
            if is_first or written_at >= self._since or as_earlier(frame.data):
                yield frame
            is_first = False

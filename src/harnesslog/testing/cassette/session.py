"""`use_cassette` and what it returns."""

from __future__ import annotations

import os
import pkgutil
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, NoReturn, Self, get_args

from wrapt import register_post_import_hook

from harnesslog.harnesses.link import Transcripts
from harnesslog.harnesses.registry import HARNESSES, Harness
from harnesslog.record import Run
from harnesslog.runtime.connection import Connection, Owner
from harnesslog.runtime.core import runtime
from harnesslog.testing.cassette import file
from harnesslog.testing.cassette.connection import CassetteConnection, CassetteLink, RecordingConnection
from harnesslog.testing.cassette.context import CassetteContext
from harnesslog.testing.cassette.dialect import Dialect
from harnesslog.testing.cassette.masked import tell_of_masking
from harnesslog.testing.cassette.matching import EVERYTHING, Aspect, Matching, Pattern, matching
from harnesslog.testing.cassette.player import Player
from harnesslog.testing.cassette.pool import TapePool
from harnesslog.testing.cassette.scrub import scrubbed
from harnesslog.testing.cassette.tape import CassetteError, Event
from harnesslog.testing.environment import DUMMY_KEY, in_ci

Mode = Literal["once", "none", "all"]

_active: list[Cassette] = []
_lock = threading.RLock()


class Cassette(CassetteContext):
    """Made by `use_cassette`. `path`, `recording` and `runs` are for users, and the rest is for its connections."""

    def __init__(
        self,
        path: Path,
        mode: Mode,
        rerun_callbacks: bool | None,
        redact: Callable[[str], str] | None,
        patience: float,
        matching: Matching,
    ) -> None:
        super().__init__(path, rerun_callbacks, redact, patience, matching)
        self.recording = mode == "all" or (mode == "once" and not os.path.lexists(path))
        self.recordings: list[RecordingConnection] = []
        self.players: list[Player] = []
        self.connection_finders: dict[str, Callable[[object], CassetteConnection | None]] = {}
        self._patches = ExitStack()
        self._installed: set[str] = set()

    @property
    def runs(self) -> list[Run]:
        """The block's settled runs in the order they started. Waits for those that have ended."""
        return self.collected.settled()

    def __enter__(self) -> Self:
        if self.over:
            raise CassetteError("A cassette can be entered only once. Call use_cassette() again for the next block.")
        if not self.recording:
            self._load()
        with _lock:
            if _active:
                raise CassetteError(f"{_active[0].path} is in use, and a process can use only one cassette at a time.")
            _active.append(self)
        try:
            self._start()
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.finish(passed=error is None, error=error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def finish(self, passed: bool, error: BaseException | None = None) -> None:
        self._stop()
        self.raise_failure(error)
        if passed and self.recording:
            self.redactor.add_secrets(self.secrets)
            file.save(self.path, scrubbed(self.recordings, self.redactor))
            self.masked = tell_of_masking(self.path, self.recordings, self.redactor)
        elif passed:
            self.raise_unused()

    def raise_failure(self, error: BaseException | None) -> None:
        """Raises the first mismatch, which the program or the SDK may have swallowed. `error` is what they raised."""
        failures, self.failures = self.failures, []
        if failures and error is not failures[0] and isinstance(error, Exception | None):
            raise failures[0]

    def raise_unused(self, but_for_teardown: bool = False) -> None:
        """Raises if the program has left out a part of the recording.

        With `but_for_teardown`, what fixtures sent after the test is not yet expected.
        """
        __tracebackhide__ = True

        def is_due(event: Event) -> bool:
            return event.kind == "send" and not (but_for_teardown and event.in_teardown)

        unused, undecided = [], {}
        with self.lock:
            for player in self.players:
                if player.committed:
                    unused += [player.summary(event.value) for event in player.unsent() if is_due(event)][:1]
                else:
                    undecided[player.dialect.harness] = player.dialect
            for tape in self.pool.unclaimed:
                sent = [event.value for event in tape.events if is_due(event)]
                # A connection that is still open and has sent no prompt may yet claim the tape.
                if dialect := undecided.get(tape.harness):
                    sent = [message for message in sent if dialect.is_prompt(message)]
                if (sent or not but_for_teardown) and (not tape.in_callback or self.reruns(tape.in_callback)):
                    last = [file.dumps(message)[:300] for message in sent[-1:]]
                    unused.append(" that sent ".join([f"a {tape.harness} connection", *last]))
        if unused:
            raise self._error("\n  ".join(["The program did not do all that was recorded:", *unused[:5]]))

    def refuse_outsider(self, harness: str) -> NoReturn:
        """Refuses a prompt from a client that was opened before the cassette.

        In a replay the prompt would reach the real model, and in a recording it would be missing.
        """
        self.failures.append(
            CassetteError(
                f"The program sent a prompt through a {harness} client that was opened before {self.path} was in use. "
                "Open it inside the block, or in a function-scoped fixture."
            )
        )
        raise self.failures[-1]

    def new_connection(self, dialect: Dialect) -> RecordingConnection | Player:
        return (
            RecordingConnection(self, dialect, self.recordings)
            if self.recording
            else Player(self, dialect, self.players)
        )

    def install(self, module: str) -> None:
        if module not in self._installed:
            self._installed.add(module)
            import_module(module).install(self, self._patches)

    def _load(self) -> None:
        self.pool = TapePool(file.load(self._existing_path()))

    def _existing_path(self) -> Path:
        if not os.path.lexists(self.path):
            raise CassetteError(
                f'{self.path} does not exist, and the mode is "none", as it is by default where CI is set. '
                'Record it with mode="once", or pytest --cassette-mode=once, and commit it.'
            )
        return self.path

    def part_for(self, harness: Harness) -> str:
        """The module that puts this cassette's seams into the harness's SDK."""
        assert harness.cassette
        return harness.cassette.module

    def _start(self) -> None:
        for harness in HARNESSES.values():
            if not (part := harness.cassette):
                continue
            if part.key_variable and part.key_variable not in os.environ and self.pool.free(harness.name):
                os.environ[part.key_variable] = DUMMY_KEY
                self._patches.callback(os.environ.pop, part.key_variable, None)
            if sys.modules.get(harness.sdk_module):
                self.install(self.part_for(harness))
            elif harness.sdk_module not in sys.modules:
                _install_on_import(harness)
        self._patches.enter_context(runtime.connecting_by(self._connect))
        self.collected.start()

    def _stop(self) -> None:
        try:
            for player in self.players:
                player.finish()
            self.over = True
            self.collected.stop()
        finally:
            self._patches.close()
            _active.remove(self)

    def _connect(
        self,
        owner: Owner,
        harness: Harness,
        settings: Mapping[str, Any],
        transcripts: Transcripts | None,
        secrets: Sequence[str],
        carrier: object,
    ) -> Connection:
        return self._connection_maker(harness, secrets, carrier)(owner, harness, settings, transcripts, secrets)

    def _connection_maker(self, harness: Harness, secrets: Sequence[str], carrier: object) -> Callable[..., Connection]:
        if harness.cassette is None:
            self.failures.append(
                CassetteError(f"The program used {harness.name}, which has no cassette part, so it ran for real.")
            )
        find = self.connection_finders.get(harness.name)
        connection = find and find(carrier)
        return partial(CassetteLink, connection) if connection else Connection


@cache
def _install_on_import(harness: Harness) -> None:
    def imported(module: object) -> None:
        for cassette in _active:
            cassette.install(cassette.part_for(harness))

    register_post_import_hook(imported, harness.sdk_module)


def use_cassette(
    source: str | os.PathLike[str] | Run | Iterable[Run],
    mode: Mode | None = None,
    *,
    run_tools: bool = False,
    match: Iterable[Aspect] = EVERYTHING,
    ignore: Iterable[Pattern] = (),
    rerun_callbacks: bool | None = None,
    redact: Callable[[str], str] | None = None,
    patience: float = 2,
) -> Cassette:
    """Records the block's conversations with Claude, Codex and the `openai` client, or plays them back.

    Args:
        source: The cassette's file. It is written only if the block ends without an exception. With `run_tools` it may
            also be a run, several runs, or a file of runs from `harnesslog make-test` or `harnesslog export`.
        mode: "once" records if there is no file, "none" never records, and "all" always does. The default is "once",
            and "none" where the variable CI is set.
        run_tools: Whether a replay starts the real harness and serves it the recorded model, so that THE RECORDED
            COMMANDS REALLY RUN, along with hooks, permissions and MCP servers.
        match: What has to be as recorded, of "prompt", "setup" and "results".
        ignore: Regular expressions for text that may vary, such as a date.
        rerun_callbacks: By default a replay runs hooks, permission callbacks and approval handlers, which have to
            answer as recorded. With True in-process tools run too, and with False nothing does.
        redact: Gets each text after the built-in masking, and returns what to keep.
        patience: If the replay needs a message from a program that is itself waiting for the harness, it allows the
            recorded pause and this many seconds more, and then fails.
    """
    if mode is None:
        mode = "none" if in_ci() else "once"
    if mode not in get_args(Mode):
        raise ValueError(f'mode must be "once", "none" or "all", not {mode!r}')
    options = rerun_callbacks, redact, patience, matching(match, ignore)
    if not isinstance(source, str | os.PathLike):
        if not run_tools or mode == "all":
            raise ValueError('runs can be replayed only with run_tools=True, and cannot be recorded with mode="all"')
        return _rerun().of_runs(source, *options)  # type: ignore[no-any-return]
    cassette = Cassette(Path(source).absolute(), mode, *options)
    return _rerun()(cassette.path, "none", *options) if run_tools and not cassette.recording else cassette


def _rerun() -> Any:
    """Imports the replay with real tools by name, because that package imports this one."""
    return pkgutil.resolve_name("harnesslog.testing.rerun.session:Rerun")

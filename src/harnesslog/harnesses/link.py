"""What the runtime offers a tap: one link for each connection to a harness."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

from harnesslog.normalize.frames import Frame, Kind

Wait = Callable[[], None]  # blocks, for a bounded time


class Transcripts(Protocol):
    """A connection's native files. Called on the worker.

    They may also have `has_news()`, which says cheaply whether a read could find anything. It saves idle rounds.
    """

    def read(self, source: str) -> Iterable[Frame]:
        """A `line` frame for each whole line that has not been read yet."""

    def close(self) -> None: ...


class Folders(Protocol):
    """Looks at working folders for `scope(track_files=True)`. A method gives None if there is nothing to wait for."""

    def before_prompt(self, folder: str, homes: Iterable[str] = ()) -> Wait | None:
        """Call it and wait in the caller's context, just before `emit_prompt`. `homes` are the harness's own places."""

    def after_turn(self, folder: str) -> Wait | None:
        """Call it and wait once a turn's ending has been emitted, before the caller gets it."""

    def after_close(self) -> Wait | None:
        """Call it and wait once the harness has ended, before the caller goes on."""


class Link(Protocol):
    """Carries one connection's frames to the worker. No method blocks or raises."""

    @property
    def folders(self) -> Folders: ...

    @property
    def transcripts(self) -> Transcripts | None:
        """As given to `Connect`. None in a replay, whose tap must then look at no file."""

    def emit(self, kind: Kind, message: Any = None, *, source: str = "", urgent: bool = False) -> None:
        """Queues a copy of the JSON value. Frames that are not urgent may wait for the worker's next round."""

    def emit_delta(self, message: Any) -> None:
        """Queues a received fragment of text, unless the worker has fallen behind."""

    def note_activity(self, session: str = "") -> None:
        """For a sign of life that is worth no frame, so that a run does not seem stalled.

        A connection that serves several sessions at once calls it for every message, with the session's or actor's id.
        """

    def emit_prompt(self, message: Any, *, source: str = "") -> None:
        """Queues a sent message that may start a run, with the caller's scope and trace."""

    def emit_failure(self, error: BaseException) -> None: ...

    def report(self, doing: str, error: BaseException) -> None:
        """For a fault of the tap's own. It is logged, and the open runs say that they may have a gap."""

    def mask(self, secrets: Sequence[str]) -> None:
        """Like the `secrets` of `Connect`, for those that turn up after the link was opened."""

    def serve_callbacks(self) -> None:
        """Marks this task or thread, and what it spawns, as working for the connection's current run."""


class Connect(Protocol):
    def __call__(
        self,
        settings: Mapping[str, Any],
        transcripts: Transcripts | None = None,
        secrets: Sequence[str] = (),
        carrier: object = None,
    ) -> Link:
        """Opens a link.

        `settings` become the `opened` frame, which carries the caller's scope too. `secrets` are those that the
        program gave the SDK, and are masked from then on.
        `carrier` is the SDK's transport or client, or the failure to start, by which a cassette knows the connection.
        """

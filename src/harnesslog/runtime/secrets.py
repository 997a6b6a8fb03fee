"""The secrets that the program has given to an SDK. They belong to the process, so every recorder masks them."""

from collections.abc import Iterable, Mapping

REMEMBERED = 256


class Secrets:
    """The latest ones. A connection and a run also hold on to their own, so a busy process cannot push those out."""

    def __init__(self) -> None:
        self._known: dict[str, None] = {}  # oldest first. Each use is one atomic operation, so it needs no lock.
        self.latest: tuple[str, ...] = ()

    def add(self, values: Iterable[str]) -> None:
        if isinstance(values, str | Mapping):  # its letters or its names would be masked, and the secrets would not
            raise TypeError("secrets must be a list of values, such as harnesslog.redaction.secret_values(env) gives")
        for value in values:
            self._known.pop(value, None)
            self._known[value] = None
        for value in list(self._known)[:-REMEMBERED]:
            self._known.pop(value, None)
        # Until they agree, or the slower of two threads would leave out the other's secret.
        while self.latest != tuple(self._known):
            self.latest = tuple(self._known)

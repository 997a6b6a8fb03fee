"""The secrets that the program has given to an SDK. They belong to the process, so every recorder masks them."""

from collections.abc import Iterable, Mapping

REMEMBERED = 256


class Secrets:
    """Holds the latest secrets. Each connection and run also keeps its own, which newer ones cannot push out."""

    def __init__(self) -> None:
        self._known: dict[str, None] = {}  # oldest first. Each use is one atomic operation, so it needs no lock.
        self.latest: tuple[str, ...] = ()

    def add(self, values: Iterable[str]) -> None:
        if isinstance(values, str | Mapping):  # Iterating these would mask letters or names, and not the secrets.
            raise TypeError("secrets must be a list of values, such as harnesslog.redaction.secret_values(env) gives")
        for value in values:
            self._known.pop(value, None)
            self._known[value] = None
        for value in list(self._known)[:-REMEMBERED]:
            self._known.pop(value, None)
        # This repeats until both agree, since the slower of two threads could otherwise drop the other's secret.
        while self.latest != tuple(self._known):
            self.latest = tuple(self._known)

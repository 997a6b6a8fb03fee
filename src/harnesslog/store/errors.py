"""What the store raises. Each message is one line, fit to show, and holds no password."""


class StoreError(Exception):
    """The store cannot be opened, read or written."""


class NoStore(StoreError):
    """Nothing has been written at this address yet."""


class StoreBusy(StoreError):
    """Another connection holds a lock."""


class Unusable(StoreError):
    """Trying again soon will not help, as with a folder that cannot be written."""

    lasting = True


class Outdated(Unusable):
    """The store is of an earlier release, and this process may not write to it."""


class RefusedData(StoreError):
    """The database works, but does not accept these values."""


class NotFound(StoreError, LookupError):
    """No run or session has this id."""


class InvalidQuery(StoreError, ValueError):
    """A filter, date, timezone or cursor makes no sense."""


class AmbiguousRunId(InvalidQuery):
    """More than one run id begins with this prefix."""

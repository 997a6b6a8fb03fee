"""Keeps each set-up once. A run's body ends with `"setup":null`, which is filled in as the run is read."""

from collections.abc import Mapping
from hashlib import sha256

from sqlalchemy import Connection, Select, select

from harnesslog.store.codec import compress, decompress
from harnesslog.store.driver import save_rows
from harnesslog.store.schema import bodies, run_setups, setups

_END = b"null}"

BODIES: Select[tuple[int, bytes, bytes]] = select(bodies, setups.c.body.label("setup")).select_from(
    bodies.outerjoin(run_setups, run_setups.c.run == bodies.c.run).outerjoin(setups)
)


def save(connection: Connection, of_runs: Mapping[int, bytes]) -> None:
    """Takes each run's set-up as JSON."""
    if not of_runs:
        return
    digests = {setup: sha256(setup).hexdigest()[:32] for setup in set(of_runs.values())}
    # In one order, so that two writers cannot each wait for the other's.
    rows = [{"digest": digest, "body": compress(setup)} for setup, digest in sorted(digests.items())]
    save_rows(connection, setups, rows, keep=True)
    links = [{"run": run, "digest": digests[setup]} for run, setup in of_runs.items()]
    save_rows(connection, run_setups, links)


def delete_unused(connection: Connection) -> None:
    """Instructions are content, so they have to go with the last run that had them."""
    connection.execute(
        setups.delete().where(~select(run_setups).where(run_setups.c.digest == setups.c.digest).exists())
    )


def with_setup(body: bytes, setup: bytes | None) -> bytes:
    return body[: -len(_END)] + setup + b"}" if setup else body


def run_json(body: bytes, setup: bytes | None) -> bytes:
    """Of a row of `BODIES`."""
    return with_setup(decompress(body), setup and decompress(setup))

"""Shared code of the commands that control runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from harnesslog.cli.errors import CommandError
from harnesslog.cli.output import write_json
from harnesslog.harnesses.steering import ControlError
from harnesslog.record import OperatorAction
from harnesslog.store.codec import to_json

Timeout = Annotated[
    float, typer.Option(help="How many seconds to wait for the outcome. The request stays pending after that.")
]


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except ControlError as error:
        raise CommandError(str(error)) from None


def ask(request: Callable[[], OperatorAction], as_json: bool) -> None:
    with explained():
        action = request()
    if as_json:
        write_json(to_json(action))
    else:
        print(f"{action.action_id} {action.status}")
    if action.status in ("expired", "lost"):
        raise typer.Exit(3)

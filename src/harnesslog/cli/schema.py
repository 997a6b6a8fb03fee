"""`harnesslog schema`"""

import json
from typing import Annotated

import typer

from harnesslog.record import Run


def command(
    # Accepted so that a script can pass the same options to every command.
    db: Annotated[str | None, typer.Option("--db", hidden=True)] = None,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    """Print the JSON Schema of a run."""
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Run.model_json_schema()
    print(json.dumps(schema, indent=2))

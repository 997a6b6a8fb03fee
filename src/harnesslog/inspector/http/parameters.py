"""What the routes share."""

from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, Path, Request
from fastapi.responses import Response
from pydantic import AfterValidator, BaseModel, ConfigDict

from harnesslog.inspector.reading import Reader, RunFilters
from harnesslog.record import Run
from harnesslog.store.codec import to_json


class Problem(BaseModel):
    detail: str


PROBLEMS: dict[int | str, dict[str, Any]] = {
    400: {"model": Problem, "description": "A filter or cursor makes no sense, or an id's prefix is not unique."},
    401: {"model": Problem, "description": "The token is missing or wrong."},
    404: {"model": Problem, "description": "Nothing has this id."},
    503: {"model": Problem, "description": "The store cannot be read."},
}


class FilterQuery(RunFilters):
    # A misspelt filter must not give the whole store as its answer.
    model_config = ConfigDict(extra="forbid")


async def _reader(request: Request) -> Reader:
    reader: Reader = request.app.state.reader
    return reader


Reading = Annotated[Reader, Depends(_reader)]
PathId = Annotated[str, Path(description="Percent-encoded, slashes too."), AfterValidator(unquote)]
RunId = Annotated[str, Path(description="A run's id, or a unique prefix of it."), AfterValidator(unquote)]


def _run(reader: Reading, run_id: RunId) -> Run:
    return reader.run(run_id)


StoredRun = Annotated[Run, Depends(_run)]


def reply(model: BaseModel) -> Response:
    """Encodes the reply as the command line does. That happens in the route's thread, to spare the event loop."""
    return Response(to_json(model), media_type="application/json")

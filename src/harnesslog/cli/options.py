"""Options that several commands take."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer


def _not_empty(value: str | None) -> str | None:
    """Refuses an empty value, so that an unset variable in a script cannot select the default store or every run."""
    if value == "":
        raise typer.BadParameter("it is empty")
    return value


Db = Annotated[
    str | None,
    typer.Option(
        "--db",
        metavar="PATH|URL",
        callback=_not_empty,
        help="A SQLite file or a postgresql:// URL. By default HARNESSLOG_DB, else your own store.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or a unique prefix of it.")]
# For the commands that record.
NoContent = Annotated[bool, typer.Option("--no-content", help="Leave out prompts, answers, tool data and diffs.")]
Sinks = Annotated[
    list[str] | None,
    typer.Option("--sink", metavar="NAME", help="Send the runs to this sink, such as otel, instead of the store."),
]
Agent = Annotated[str | None, typer.Option("--agent", metavar="ID", help="Label the runs with this agent.")]
Project = Annotated[str | None, typer.Option("--project", metavar="NAME", help="Label the runs with this project.")]
User = Annotated[str | None, typer.Option("--user", metavar="ID", help="Label the runs with this user.")]
Build = Annotated[str | None, typer.Option("--build", metavar="NAME", help="Label the runs with this build.")]
Ignored = Annotated[
    list[str] | None, typer.Option("--ignore-warning", metavar="TYPE", help="Leave out warnings of this type.")
]
Thresholds = Annotated[
    list[str] | None,
    typer.Option("--threshold", metavar="TYPE=VALUE", help="Set a warning's threshold, such as tool_loop=8."),
]

_FILTERS = {
    "since": ("WHEN", "From this date (2026-03-01), time (2026-03-01T09:30) or age (12h, 7d)."),
    "until": ("WHEN", "Through this date, or up to this time or age."),
    "timezone": ("ZONE", "For dates and times, such as UTC or Europe/Paris. By default this machine's."),
    "status": ("STATUS", "Only runs with one of these statuses, separated by commas. `live` is any unsettled one."),
    "agent": ("ID", "Only this agent's runs."),
    "project": ("NAME", "Only this project's runs. A run with no project has its working directory."),
    "session": ("ID", "Only this session's runs."),
    "user": ("ID", "Only this user's runs."),
    "build": ("NAME", "Only this build's runs."),
    "sdk": ("NAME", "Only runs of this harness, such as claude, codex or openai."),
    "model": ("NAME", "Only runs that used this model. Sums hold only its share."),
    "warning": ("TYPE", "Only runs with this warning."),
    "severity": ("LEVEL", "Only runs with a warning this grave or graver: error, warning or notice."),
    "parent": ("ID", "Only the children of the run with this whole id."),
    "text": ("TEXT", "Only runs with these words in the prompt, answer, error or tools' arguments, or with this id."),
}
_METADATA = Annotated[
    list[str] | None,
    typer.Option("--metadata", metavar="KEY=VALUE", help="Only runs with this metadata. It can be repeated."),
]


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command an option for each of the store's filters, and hands them to it as `filters`."""

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        filters = {name: value for name in _FILTERS if (value := given.pop(name)) is not None}
        if "status" in filters:
            filters["status"] = [status.strip() for status in filters["status"].split(",")]
        if pairs := given.pop("metadata"):
            from harnesslog.store.metadata import parse_pairs

            filters["metadata"] = parse_pairs(pairs)
        command(filters=filters, **given)

    parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "filters"]
    options: dict[str, Any] = {}
    for name, (metavar, description) in _FILTERS.items():
        declared = typer.Option(f"--{name}", metavar=metavar, help=description, callback=_not_empty)
        options[name] = Annotated[str | None, declared]
    for name, option in (options | {"metadata": _METADATA}).items():
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option))
    vars(wrapper)["__signature__"] = inspect.Signature(parameters)
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper

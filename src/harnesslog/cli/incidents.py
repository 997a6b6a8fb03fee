"""`harnesslog incidents`"""

import json
import os
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, cast

import typer

from harnesslog.cli.errors import CommandError
from harnesslog.cli.options import Db, Json
from harnesslog.cli.output import SEVERITY_STYLES, Cell, Column, make_console, print_table, write_json
from harnesslog.inspector import text
from harnesslog.store import Store
from harnesslog.store.codec import to_json
from harnesslog.store.engines import open_database

if TYPE_CHECKING:
    from datetime import datetime

    from harnesslog.store.incidents import Incident, IncidentState

_COLUMNS = (
    Column("Incident"),
    Column("Opened"),
    Column("State"),
    Column("Cause", shrink_to=20),
    Column("Agent", shrink_to=10),
    Column("Runs", right=True),
    Column("Unsent", right=True),
    Column("Message", shrink_to=16, optional=1),
)
_RULE_COLUMNS = (Column("Rule", shrink_to=30), Column("Agent", shrink_to=10), Column("Last declared"))


def command(
    incident_id: Annotated[
        str | None, typer.Argument(metavar="[INCIDENT]", help="An incident's id, or a unique prefix of it.")
    ] = None,
    db: Db = None,
    state: Annotated[
        str | None, typer.Option("--state", metavar="STATE", help="Only incidents in this state: open or resolved.")
    ] = None,
    agent: Annotated[str | None, typer.Option(metavar="ID", help="Only this agent's incidents.")] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", help="How many incidents to list.")] = 20,
    cursor: Annotated[str | None, typer.Option(help="Get the next page, with the cursor of the one before.")] = None,
    check: Annotated[
        bool, typer.Option("--check", help="For cron: check the rules, notice lost runs, and send what is due.")
    ] = False,
    urls: Annotated[
        list[str] | None,
        typer.Option(
            "--url", metavar="URL", help="A receiver for --check. Repeatable. By default HARNESSLOG_ALERT_URL."
        ),
    ] = None,
    rules: Annotated[bool, typer.Option("--rules", help="List the rules that programs have declared.")] = False,
    forget: Annotated[
        bool, typer.Option("--forget-rules", help="Forget the declared rules. Running programs declare theirs again.")
    ] = False,
    secret: Annotated[bool, typer.Option("--secret", help="Print the store's secret, which signs notices.")] = False,
    as_json: Json = False,
) -> None:
    """List incidents, newest first, or show one with its runs."""
    if sum(map(bool, (incident_id, check, rules, forget, secret))) > 1:
        raise CommandError("give only one of an incident's id, --check, --rules, --forget-rules and --secret")
    if urls and not check:
        raise CommandError("--url goes with --check")
    if check:
        _check(db, urls, as_json)
    elif forget:
        _forget_rules(db)
    elif secret:
        _print_secret(db)
    else:
        with Store(db) as store:
            if rules:
                _list_rules(store, agent, as_json)
            elif incident_id is None:
                _list(store, cast("IncidentState | None", state), agent, limit, cursor, as_json)
            elif as_json:
                write_json(to_json(store.incident(incident_id)))
            else:
                _show(store.incident(incident_id))


def _list(
    store: Store, state: "IncidentState | None", agent: str | None, limit: int, cursor: str | None, as_json: bool
) -> None:
    page = store.incidents(state=state, agent=agent, limit=limit, cursor=cursor)
    if as_json:
        write_json(to_json(page))
    elif page.items:
        print_table(make_console(), _COLUMNS, [_row(incident) for incident in page.items])
        if page.next_cursor:
            print(f"\nOlder incidents: --cursor {page.next_cursor}")
    elif store.alert_rules():
        print("No incidents match." if state or agent or cursor else "No incidents.")
    else:
        print(
            "No incidents, but no AlertSink has used this store lately. Add one, or run harnesslog incidents --check."
        )


def _row(incident: "Incident") -> list[Cell]:
    unsent = sum(notice.sent_at is None for notice in incident.notices)
    return [
        (incident.incident_id[:8], "bold"),
        text.local_time(incident.opened_at, None, "%m-%d %H:%M"),
        (incident.state, SEVERITY_STYLES[incident.severity] if incident.state == "open" else "green"),
        incident.cause,
        incident.agent_id or "",
        text.count(incident.run_count),
        (str(unsent), "red") if unsent else "",
        incident.message,
    ]


def _show(incident: "Incident") -> None:
    from harnesslog.sinks.alerts.notices import RESOLUTIONS

    lines = [
        ("Incident", f"{incident.incident_id} ({incident.state})"),
        ("Cause", f"{incident.cause} ({incident.severity}): {incident.message}"),
        ("Advice", incident.action),
        ("Agent", incident.agent_id),
        ("Rule", incident.rule),
        ("Opened", _time(incident.opened_at)),
        ("Last seen", _time(incident.last_seen_at)),
    ]
    if incident.resolved_at and incident.resolution:
        lines.append(("Resolved", f"{_time(incident.resolved_at)}. {RESOLUTIONS[incident.resolution]}"))
    for notice in incident.notices:
        failure = f"not sent after {text.plural(notice.attempts, 'attempt')}: {notice.error or 'no answer yet'}"
        outcome = f"sent {_time(notice.sent_at)}" if notice.sent_at else failure
        lines.append(("Notice", f"{notice.event}, to {notice.receiver}, {outcome}"))
    listed = len(incident.run_ids)
    lines.append(
        ("Runs", text.count(incident.run_count) + (f", {listed} listed" if listed < incident.run_count else ""))
    )
    console = make_console()
    for name, value in (*lines, *(("", run_id) for run_id in incident.run_ids)):
        if value:
            console.print(f"{name:<10} {text.one_line(value)}", soft_wrap=True)


def _list_rules(store: Store, agent: str | None, as_json: bool) -> None:
    rules = store.alert_rules(agent)
    if as_json:
        write_json(b"[" + b",".join(map(to_json, rules)) + b"]")
    elif rules:
        rows = [[rule.description, rule.agent_id or "(all)", _time(rule.declared_at)] for rule in rules]
        print_table(make_console(), _RULE_COLUMNS, rows)
    else:
        print("No rules have been declared.")


def _forget_rules(db: str | None) -> None:
    from harnesslog.store.alert_state import LOCK
    from harnesslog.store.incidents import forget_rules

    with closing(open_database(db, create=False)) as database:
        database.write(forget_rules, LOCK)
    print("Forgot the rules. Programs declare theirs again as they run.")


def _print_secret(db: str | None) -> None:
    from harnesslog.store.outbox import signing_secret

    # Create the store if it is missing, because a receiver is usually set up before the first run.
    with closing(open_database(db, create=True)) as database:
        print(database.read(signing_secret))


def _check(db: str | None, urls: list[str] | None, as_json: bool) -> None:
    """Checks the rules and sends the notices that are due. It is silent on success, since cron mails any output."""
    from harnesslog.sinks.alerts.checking import check_declared
    from harnesslog.sinks.alerts.sending import URL_VARIABLE, Receiver

    try:
        receivers = [Receiver(url) for url in urls or filter(None, [os.environ.get(URL_VARIABLE)])]
    except ValueError as error:
        raise CommandError(str(error)) from None
    with closing(open_database(db, create=False)) as database:
        # The default store reads as empty until it is made, and cron often has another home than the program.
        if not (database.location.is_postgres or os.path.exists(database.location.target)):
            raise CommandError(f"there is no store at {database.location}: name the programs' store with --db")
        check_declared(database, [receiver.name for receiver in receivers])
        backlogs = {receiver.name: receiver.send_due(database, at_once=True) for receiver in receivers}
    if as_json:
        counts = [
            {"receiver": name, "sent": b.sent, "unsent": b.unsent, "error": b.error} for name, b in backlogs.items()
        ]
        write_json(json.dumps({"receivers": counts}).encode())
    if failed := [
        f"{text.plural(b.unsent, 'notice')} to {name} ({b.error})" for name, b in backlogs.items() if b.error
    ]:
        raise CommandError(f"could not deliver {', '.join(failed)}")


def _time(moment: "datetime") -> str:
    return text.local_time(moment, None, "%Y-%m-%d %H:%M:%S")

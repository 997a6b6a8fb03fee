"""`harnesslog prune`"""

import json
from typing import Annotated

import typer

from harnesslog.cli.options import Db, Json
from harnesslog.inspector.text import plural
from harnesslog.store import Store


def command(
    db: Db = None,
    before: Annotated[
        str | None,
        typer.Option(
            "--older-than", "--before", metavar="WHEN", help="Delete the runs before this age (30d), date or time."
        ),
    ] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Delete this session's runs.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Delete this user's runs.")] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="The time zone of dates. By default this machine's.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the runs, and delete nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Delete runs permanently, by age, session or user.

    A run has to meet all the conditions that you give. Live runs are never deleted.
    """
    with Store(db) as store:
        count = store.prune(before=before, session=session, user=user, timezone=timezone, dry_run=dry_run)
        live = 0 if before else store.count(status="live", session=session, user=user)
    if as_json:
        print(json.dumps({"runs": count, "live_runs_kept": live, "dry_run": dry_run}))
        return
    print(f"{'Would delete' if dry_run else 'Deleted'} {plural(count, 'run')}.")
    if live:
        print(f"Kept {plural(live, 'live run')}: prune again once settled.")

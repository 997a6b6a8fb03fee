"""`harnesslog mcp`"""

from harnesslog.cli.extras import require_server_extra
from harnesslog.cli.options import Db
from harnesslog.store.control import ControlStore


def command(db: Db = None) -> None:
    """Let an agent read the runs: a read-only MCP server on stdin and stdout."""
    require_server_extra("mcp")
    with ControlStore(db) as store:
        # A wrong address fails now, not at the first call.
        store.runs(limit=1)
        from harnesslog.inspector.mcp.server import create_server

        create_server(store).run()

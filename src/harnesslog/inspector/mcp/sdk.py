"""The server of the `mcp` package, with the names and the behaviour that it has from version 2 on.

Many agent frameworks still need version 1, and we are installed beside them.
"""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import anyio

from harnesslog._log import logger

__all__ = ["MCPServer", "ToolError"]

if TYPE_CHECKING or find_spec("mcp.server.mcpserver"):
    from mcp.server.mcpserver import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
else:
    from mcp.server.fastmcp import FastMCP
    from mcp.server.fastmcp.exceptions import ToolError

    class MCPServer(FastMCP):
        def __init__(self, name: str, *, version: str, **options: Any) -> None:
            super().__init__(name, **options)
            self._mcp_server.version = version

        def add_tool(self, tool: Callable[..., Any], **options: Any) -> None:
            """Version 1 would run a plain function on the event loop, and tell the client the text of any crash."""

            @wraps(tool)
            async def run(**arguments: Any) -> Any:
                try:
                    if inspect.iscoroutinefunction(tool):
                        return await tool(**arguments)
                    return await anyio.to_thread.run_sync(partial(tool, **arguments))
                except ToolError:
                    raise
                except Exception:
                    logger.exception("The MCP tool %s failed.", tool.__name__)
                    raise ToolError("see the server's log") from None

            super().add_tool(run, **options)

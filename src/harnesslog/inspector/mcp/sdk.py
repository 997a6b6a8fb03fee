"""The server of the `mcp` package, with the names that it has from version 2 on.

Many agent frameworks still need version 1, and we are installed beside them.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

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

"""Thin views over the store: the HTTP API, the web pages and MCP."""

from typing import TYPE_CHECKING

from harnesslog._lazy import exports

if TYPE_CHECKING:
    from harnesslog.inspector.app import create_app

__all__ = ["create_app"]

__getattr__ = exports(__name__, {"create_app": ".app"})

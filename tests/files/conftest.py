from tests.control.conftest import agent, db

__all__ = ["agent", "db"]

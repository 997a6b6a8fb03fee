"""Fixtures that give a test a store's address of its own. Import them into a conftest."""

import os
import uuid
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest


@contextmanager
def temporary_database(server_url):
    import psycopg

    name = f"harnesslog_test_{uuid.uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        try:
            yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def postgres_url():
    """An empty PostgreSQL database."""
    server_url = os.environ.get("HARNESSLOG_TEST_POSTGRES")
    if not server_url:
        pytest.skip("set HARNESSLOG_TEST_POSTGRES to the URL of a PostgreSQL server where tests may create databases")
    with temporary_database(server_url) as url:
        yield url


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def db(request, tmp_path):
    """Where a store can be made, once for each database."""
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else str(tmp_path / "runs.db")

"""Behind PgBouncer in transaction mode, where each transaction may run on another server connection."""

import os
import shutil
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psycopg
import pytest

from harnesslog.store import Store
from tests.support.collector import wait_until
from tests.support.programs import free_port

WRITER = """
import sys
from harnesslog.sinks import StoreSink
from tests.support.runs import make_progress, make_run

sink = StoreSink(sys.argv[1])
for number in range(30):
    run = make_run(f"{sys.argv[2]}-{number}")
    sink.progress([make_progress(run.run_id)])
    sink.write([run])  # With no recorder around it, one failed write ends this program.
sink.close()
"""


@pytest.fixture
def pooled_url(postgres_url, tmp_path):
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        (pytest.fail if os.environ.get("HARNESSLOG_TEST_STRICT") else pytest.skip)("there is no pgbouncer on PATH")
    server, port = urlsplit(postgres_url), free_port()
    login = f"user={server.username}" + (f" password={server.password}" if server.password else "")
    config = tmp_path / "pgbouncer.ini"
    config.write_text(f"""
[databases]
pooled = host={server.hostname} port={server.port or 5432} dbname={server.path[1:]} {login}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
""")
    user = ["--user", "nobody"] if os.getuid() == 0 else []  # It refuses to run as root.
    with subprocess.Popen([program, *user, config]) as pooler:

        def listening():
            assert pooler.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_until(listening)
            yield f"postgresql://anyone@127.0.0.1:{port}/pooled"
        finally:
            pooler.kill()


def test_several_processes_make_write_read_and_prune_a_store_and_leave_no_session_state(pooled_url):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, pooled_url, name]) for name in "abcd"]
    assert [writer.wait(120) for writer in writers] == [0] * 4
    with Store(pooled_url) as store:
        assert (len(list(store.iter_runs())), store.total().input_tokens) == (120, 120 * 2000)
        store.prune(before="0s")
        assert store.count() == 0
    left_behind = """
        SELECT name FROM pg_prepared_statements
        UNION ALL SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'client_encoding'
        UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    """
    # Each open transaction keeps one of the pool's two connections.
    with psycopg.connect(pooled_url) as one, psycopg.connect(pooled_url) as other:
        assert [connection.execute(left_behind).fetchall() for connection in (one, other)] == [[], []]

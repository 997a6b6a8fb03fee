import os
import subprocess
import sys
from contextlib import closing

import pytest

from harnesslog.inspector import create_app
from harnesslog.sinks.store import StoreSink
from tests.inspector.support import hosting, rich_run

# Real ids, so that requests get past the 404.
CONFIG = """
[parameters]
run_id = "rich"
agent_id = "a"
"path.session_id" = "session-1"
actor_id = "main"
tool_call_id = "edit"
artifact_id = "output"
"""


@pytest.mark.slow
def test_schemathesis_finds_no_server_error_and_no_reply_that_breaks_the_schema(db, tmp_path):
    with closing(StoreSink(db)) as sink:
        sink.write([rich_run(agent_id="a")])
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    app = create_app(db, external_auth=True)
    with app.state.reader.store, hosting(app) as url:
        command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]
        examples = os.environ.get("HARNESSLOG_TEST_EXAMPLES", "15")
        options = ["--checks", checks, "--phases", "fuzzing", "--max-examples", examples, "--generation-deterministic"]
        arguments = [*command, f"{url}/openapi.json", *options, "--suppress-health-check", "all"]
        done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

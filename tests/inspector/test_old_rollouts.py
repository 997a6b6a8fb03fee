"""What the pages and the commands show of a rollout of 2025, which has no times and no items."""

import json

import pytest

from harnesslog.inspector.web.diffs import read_diff
from tests.harnesses.codex.helpers import imported

PATCH = """*** Begin Patch
*** Add File: new.txt
+one
+
*** Add File: empty.txt
*** Update File: a.txt
*** Move to: /srv/b.txt
@@ def total():
-    return 1
+    return 2
*** End of File
*** Delete File: old.txt
*** End Patch
"""
APPLIED = "Success. Updated the following files:\nA new.txt\n"


def old_run(command, output, exit_code=0):
    wrapped = json.dumps({"output": output, "metadata": {"exit_code": exit_code, "duration_seconds": 0.1}})
    arguments = json.dumps({"command": command, "workdir": "/srv/app"})
    rows = [
        {"id": "thread", "timestamp": "2025-08-06T18:46:22.298Z", "instructions": None},
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Go."}]},
        {"type": "function_call", "name": "shell", "arguments": arguments, "call_id": "c"},
        {"type": "function_call_output", "call_id": "c", "output": wrapped},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]},
    ]
    return imported([json.dumps(row).encode() for row in rows]).runs[0]


@pytest.mark.parametrize("command", [["apply_patch", PATCH], ["bash", "-lc", f"apply_patch <<'EOF'\n{PATCH}EOF\n"]])
def test_a_patch_that_was_a_command_has_its_diffs(command):
    assert [(each.path, each.change, each.diff) for each in old_run(command, APPLIED).artifacts] == [
        ("/srv/app/new.txt", "add", "@@ -0,0 +1,2 @@\n+one\n+\n"),
        ("/srv/app/empty.txt", "add", ""),
        ("/srv/app/a.txt", "delete", None),
        ("/srv/b.txt", "add", "@@ def total():\n-    return 1\n+    return 2\n"),
        ("/srv/app/old.txt", "delete", None),
    ]


@pytest.mark.parametrize(("command", "exit_code"), [(["apply_patch", PATCH], 1), (["echo", PATCH], 0)])
def test_a_patch_that_failed_or_was_only_printed_changed_nothing(command, exit_code):
    run = old_run(command, 'No "such"\nlines', exit_code)
    assert (run.artifacts, run.tools[0].result, run.tools[0].exit_code) == ([], 'No "such"\nlines', exit_code)


def test_unknown_times_are_not_shown_as_none_at_all(sink, client):
    run = old_run(["apply_patch", PATCH], APPLIED)
    assert run.metrics.duration is None
    # An earlier release stored 0.
    sink.write([run.model_copy(update={"metrics": run.metrics.model_copy(update={"duration": 0})})])
    for route in ("/ui/runs", "/ui/session?id=thread", f"/ui/runs/{run.run_id}"):
        assert "0ms" not in client.get(route).raise_for_status().text
    assert "+    return 2\n*** End of File" in client.get(route).text


def test_a_moved_file_that_an_earlier_release_stored_gains_no_blank_lines():
    diff = read_diff("@@ -1,2 +1,2 @@\n\n-a\n+b\n\n\nMoved to: b.txt", 1000)
    assert [line.kind for line in diff.lines] == ["note", "same", "del", "add", "note"]

"""`harnesslog exec` on the real binaries, and on small programs for what passes through."""

import json
import signal
import subprocess
import sys

import pytest

from harnesslog import import_runs
from harnesslog.testing import HttpError, Reply, ScriptedClaude, ScriptedCodex, shell
from tests.ingest.support import (
    CLAUDE,
    CODEX,
    DEADLINE,
    DELEGATE,
    HARNESSLOG,
    STREAM,
    launch,
    served,
    spent,
    stored,
)

CLAUDE_SCRIPT = {"main": [Reply([DELEGATE]), "One.", "Two."], "subagent": [shell("echo hi"), "Found it."]}


@pytest.fixture
def wrap(tmp_path):
    return [*HARNESSLOG, "exec", "--db", tmp_path / "runs.db", "--agent", "ci", "--"]


@pytest.fixture
def runs(tmp_path):
    return lambda: stored(tmp_path / "runs.db")


@pytest.mark.binary
@pytest.mark.parametrize("output", [STREAM, ["--output-format=json"], []], ids=["stream", "json", "text"])
def test_claude_is_recorded_in_any_output_format(wrap, runs, tmp_path, output):
    with ScriptedClaude(CLAUDE_SCRIPT) as model:
        first = launch(model, *wrap, *CLAUDE, "First.", *output)
        second = launch(model, *wrap, *CLAUDE, "--continue", *output, stdin=b"Second.")
        assert import_runs(model.config_dir / "projects", db=tmp_path / "runs.db").added == 0
    assert [(done.returncode, done.stderr) for done in (first, second)] == [(0, b"")] * 2
    assert (json.loads(first.stdout.splitlines()[-1])["result"] if output else first.stdout.decode().strip()) == "One."
    assert [(run.input, run.content, run.agent_id) for run in runs()] == [
        ("First.", "One.", "ci"),
        ("Second.", "Two.", "ci"),
    ]
    assert spent(runs()) == served(model)
    assert [tool.name for tool in runs()[0].tools] == ["Agent", "Bash"]
    assert all(run.metrics.cost and run.metrics.complete and not run.warnings for run in runs())
    assert {run.source for run in runs()} == {"live" if output is STREAM else "imported"}


@pytest.mark.binary
@pytest.mark.parametrize("output", [["--json"], []], ids=["stream", "text"])
def test_codex_is_recorded_in_any_output_format(wrap, runs, tmp_path, output):
    with ScriptedCodex([shell("echo hi"), "One.", "Two."]) as model:
        first = launch(model, *wrap, *CODEX, *output, "First.")
        launch(model, *wrap, *CODEX, *output, "resume", "--last", "Second.")
        (tmp_path / "saved").write_bytes(first.stdout if output else b"")
        assert import_runs([model.codex_home / "sessions", tmp_path / "saved"], db=tmp_path / "runs.db").added == 0
    assert (first.returncode, b"harnesslog:" in first.stderr) == (0, False)
    assert [(run.input, run.content, run.agent_id) for run in runs()] == [
        ("First.", "One.", "ci"),
        ("Second.", "Two.", "ci"),
    ]
    assert spent(runs()) == served(model)
    assert all(run.model and run.metrics.complete for run in runs())


@pytest.mark.binary
@pytest.mark.parametrize("output", [["--json"], []], ids=["stream", "text"])
def test_variables_that_env_sets_say_where_the_files_are_and_are_masked(wrap, runs, tmp_path, output):
    (home := tmp_path / "claude").mkdir()
    with ScriptedCodex([shell("echo hi"), "It is plum-orchard-77."]) as model:
        variables = [f"HOME={home}", f"CODEX_HOME={model.codex_home}", "SHOP_TOKEN=plum-orchard-77"]
        launch(model, "env", "-u", "CODEX_HOME", *wrap, "env", *variables, *CODEX, *output, "First.")
    [run] = runs()
    assert (run.metadata["sdk"], run.input, run.content) == ("codex", "First.", "It is [REDACTED].")
    assert (spent([run]), run.warnings) == (served(model), [])


@pytest.mark.binary
def test_prompts_streamed_to_claude_are_runs_of_their_own(wrap, runs):
    with ScriptedClaude(["One.", "Two."]) as model:
        command = [*wrap, *CLAUDE, *STREAM, "--input-format", "stream-json"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=model.environ(), cwd=model.cwd, **pipes) as process:
            for prompt in ("First.", "Second."):
                message = {"type": "user", "message": {"role": "user", "content": prompt}}
                print(json.dumps(message), file=process.stdin, flush=True)
                next(line for line in process.stdout if json.loads(line)["type"] == "result")
            process.communicate(timeout=DEADLINE)
    assert [(run.input, run.content, run.agent_id) for run in runs()] == [
        ("First.", "One.", "ci"),
        ("Second.", "Two.", "ci"),
    ]


@pytest.mark.binary
@pytest.mark.parametrize("output", [STREAM, ["--output-format=json"]], ids=["stream", "json"])
def test_with_no_transcript_the_output_alone_is_recorded(wrap, runs, output):
    with ScriptedClaude(["One."]) as model:
        launch(model, *wrap, *CLAUDE, "First.", *output, "--no-session-persistence")
    [run] = runs()
    assert (run.content, run.agent_id, run.warnings, spent([run])) == ("One.", "ci", [], served(model))


@pytest.mark.binary
@pytest.mark.parametrize("output", [STREAM, ["--output-format=json"], []], ids=["stream", "json", "text"])
def test_a_failure_keeps_its_exit_code_and_is_recorded(wrap, runs, output):
    with ScriptedClaude([HttpError(400)]) as model:
        assert launch(model, *wrap, *CLAUDE, "First.", *output).returncode == 1
    [run] = runs()
    assert (run.status, run.error.type) == ("failed", "invalid_request")


def python(code):
    """A program whose arguments make it pass for Claude with a stream."""
    return [sys.executable, "-c", code, *STREAM]


ECHO = "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read()); print('note', file=sys.stderr); sys.exit(7)"


@pytest.mark.slow
@pytest.mark.parametrize("store", ["runs.db", ".", "mysql://x"], ids=["fine", "unusable", "mistyped"])
def test_bytes_and_the_exit_code_pass_through_even_if_recording_fails(tmp_path, store):
    data = bytes(range(256)) * 2000
    command = [*HARNESSLOG, "exec", "--db", store, *python(ECHO)]
    done = subprocess.run(command, input=data, capture_output=True, cwd=tmp_path, timeout=DEADLINE)
    assert (done.returncode, done.stdout == data) == (7, True)
    assert b"note\n" in done.stderr
    assert (b"harnesslog" in done.stderr) == (store != "runs.db")


WAITS = "import signal, sys, time; {}; print('ready', flush=True); time.sleep(600)"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setup", "sent", "code"),
    [
        ("pass", signal.SIGTERM, -signal.SIGTERM),
        ("signal.signal(signal.SIGINT, lambda *_: sys.exit(9))", signal.SIGINT, 9),
    ],
)
def test_a_signal_reaches_the_command_and_its_ending_is_ours(wrap, runs, setup, sent, code):
    command = [*wrap, *python(WAITS.format(setup))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(sent)
        assert process.wait(DEADLINE) == code
    assert [run.status for run in runs()] == ["failed"]


@pytest.mark.slow
def test_a_reader_that_leaves_breaks_the_commands_pipe(wrap):
    code = "import os, signal\nsignal.signal(signal.SIGPIPE, signal.SIG_DFL)\nwhile True: os.write(1, b'x' * 4096)"
    with subprocess.Popen([*wrap, *python(code)], stdout=subprocess.PIPE) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert process.wait(DEADLINE) == -signal.SIGPIPE


@pytest.mark.slow
def test_a_command_that_is_absent_or_leaves_nothing_says_so(wrap):
    assert subprocess.run([*wrap, "no-such-program"], capture_output=True).returncode == 127
    done = subprocess.run([*wrap, sys.executable, "-c", "print('hi')"], capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"hi\n")
    assert b"nothing was recorded" in done.stderr

"""What replays with real tools although it differs from one time to the next."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from openai import OpenAI
from openai_codex import Codex

import harnesslog
from harnesslog.cli.main import run as cli
from harnesslog.sinks import MemorySink, StoreSink
from harnesslog.testing import DUMMY_KEY, Reply, ScriptedCodex, Shell, Thinking, Tool, call, shell, use_cassette
from tests.support.stages import write
from tests.testing.rerun.support import CODEX, DIRECT, PROJECT, SCRIPT, Bench, on_both

MADE, OUTPUT = r"/[\w/-]+/tmp[.]\w{10}", r"written to: (\S+?[.]output)"


def latest(pattern, request):
    return re.findall(pattern, json.dumps(request.body.get("messages") or request.body["input"]))[-1]


@on_both
def test_a_cassette_a_stored_run_and_an_import_all_replay(bench):
    def script(cwd):
        return [Reply([Thinking("Hm."), "Linting.", Shell("sh lint.sh")]), shell(f"pwd > {cwd}/out.txt"), f"In {cwd}."]

    [recorded] = bench.record(script)
    history = bench.root / "recording" / bench.harness.name
    harnesslog.import_runs([history], sinks=[imported := MemorySink()], jobs=1)
    for source in (None, recorded, imported.runs):
        [run] = bench.replay(source=source)
        assert (bench.file("out.txt"), run.content) == (f"{bench.folder}\n", f"In {bench.folder}.")
        assert [(each.kind, each.content) for each in run.messages[1:3]] == [("reasoning", "Hm."), ("text", "Linting.")]
        assert run.metrics.by_model == recorded.metrics.by_model
    assert not (bench.root / "recording/work/out.txt").read_text().startswith(str(bench.folder))
    assert "`sh lint.sh`" in bench.failure(source=imported.runs, files={"lint.sh": "exit 1"})


@on_both
def test_times_ids_ports_and_folders_do_not_count(bench):
    noisy = f"""
        date; date -R; date +%s; date -Iseconds; date +%T.%N; ls -l lint.sh; echo "pid $$"; mktemp -d; pwd; echo $HOME
        {sys.executable} -c "import socket, uuid, random; s = socket.create_server(('127.0.0.1', 0))
print(uuid.uuid4())
print(f'http://127.0.0.1:{{s.getsockname()[1]}} {{object()}} 3 passed in {{random.random():.2f}}s')"
        git init -q . && git add . && git -c user.name=A -c user.email=a@example.com commit -m "$(date +%T.%N)"
    """
    runs = bench.record([shell("sh noisy.sh # git"), "Done."], files=(files := PROJECT | {"noisy.sh": noisy}))
    assert runs[0].tools[-1].status == "ok"
    for source in (None, runs):
        bench.replay(source=source, files=files)
    assert "+ http" in bench.failure(files=files | {"noisy.sh": noisy.replace("3 passed", "2 passed")})


@on_both
def test_a_later_command_gets_the_folder_that_an_earlier_one_made(bench):
    script = [shell("mktemp -d"), lambda asked: shell(f"touch {latest(MADE, asked)}/mark"), "Done."]
    bench.record(script)
    [run] = bench.replay()
    assert len(list(bench.folder.parent.glob("tmp/tmp.*/mark"))) == 1
    assert run.status == "completed"


def test_claudes_agents_and_tasks_are_called_by_their_new_ids(claude):
    task = {"description": "Count", "prompt": "Count.", "subagent_type": "general-purpose", "run_in_background": False}
    script = {
        "main": [
            shell("echo early; sleep 30", {"run_in_background": True}),
            lambda asked: shell(f"sleep 0.2; cat {latest(OUTPUT, asked)}"),
            lambda asked: call("TaskStop", {"task_id": latest(r"with ID: (\w+)", asked)}),
            call("Agent", task),
            lambda asked: call("SendMessage", {"to": latest(r"agentId: (\w+)", asked), "message": "Again."}),
            "Asked.",
            "Done.",
        ],
        "subagent": ["One.", shell("sleep 0.5; echo again > out.txt"), "Two."],
    }
    options = {"wait_for_background_agents": True, "allowed_tools": ["Bash", "Agent", "TaskStop", "SendMessage"]}
    runs = claude.record(script, **options)
    assert {tool.status for tool in runs[0].tools} == {"ok"}
    for source in (None, runs):
        [run] = claude.replay(source=source, **options)
        assert (run.content, claude.file("out.txt")) == ("Done.", "again\n")


def test_a_hook_that_asks_a_model_gets_its_recorded_verdicts(claude):
    hooks = {
        event: [{"hooks": [{"type": "prompt", "prompt": f"Is {event} right?"}]}] for event in ("Stop", "PreToolUse")
    }
    no, yes = (json.dumps({"ok": ok, "reason": "Look again."}) for ok in (False, True))
    script = {"main": ["Early.", shell("touch a"), shell("touch b")], "helper": [no, yes, no]}
    [recorded] = claude.record(script, settings=json.dumps({"hooks": hooks}))
    [run] = claude.replay(settings=json.dumps({"hooks": hooks}))
    assert (claude.file("a"), claude.file("b")) == ("", None)
    assert run.metrics.input_tokens == recorded.metrics.input_tokens


def test_an_agent_without_tools_is_not_taken_for_a_helper(claude):
    claude.record(["Hello."], tools=[])
    assert claude.replay(tools=[])[0].content == "Hello."


def test_codex_writes_to_each_process_by_its_new_id(codex):
    def start(name):
        return shell(f"read line; echo {name} $line; echo $line > {name}", {"tty": True, "yield_time_ms": 250})

    def answer(index, text):
        def step(asked):
            process = int(re.findall(r"session ID (\d+)", json.dumps(asked.body["input"]))[index])
            return call("write_stdin", {"session_id": process, "chars": f"{text}\n", "yield_time_ms": 5000})

        return step

    codex.record([start("a"), start("b"), answer(0, "first"), answer(1, "second"), "Done."], **DIRECT)
    codex.replay(**DIRECT)
    assert (codex.file("a"), codex.file("b")) == ("first\n", "second\n")


def test_cells_quote_processes_and_other_cells(codex):
    def writes(asked):
        given = {"session_id": int(latest(r'session_id\\":(\d+)', asked)), "chars": "hi\n", "yield_time_ms": 5000}
        return call("exec", f"text(await tools.write_stdin({json.dumps(given)}));")

    slow = (
        '// @exec: {"yield_time_ms": 100}\ntext(await tools.exec_command({cmd: "sleep 0.6; echo late", login: false}));'
    )
    script = [
        shell("read line; echo $line > out.txt", {"tty": True, "yield_time_ms": 250}),
        writes,
        call("exec", slow),
        lambda asked: call("wait", {"cell_id": latest(r"with cell ID (\w+)", asked)}),
        "Done.",
    ]
    codex.record(script)
    [run] = codex.replay()
    assert codex.file("out.txt") == "hi\n"
    assert "late" in run.tools[-1].result


def test_codexs_subagents_side_by_side(codex):
    def worker(asked):
        name, said = json.loads(asked.headers["x-codex-turn-metadata"])["agent_name"][6:], asked.body["input"][-1]
        return "Written." if "output" in said else shell(f"echo {name} > {name}.txt")

    spawns = [Tool("spawn_agent", {"task_name": n, "message": "Write."}, None, "collaboration") for n in ("l", "r")]
    codex.record({"main": [Reply(spawns), shell("sleep 1"), "Done."], "subagent": [worker] * 4})
    codex.replay()
    assert (codex.file("l.txt"), codex.file("r.txt")) == ("l\n", "r\n")


def test_a_thread_that_is_not_saved_has_its_cells_made_anew(codex):
    codex.record(ephemeral=True)
    assert codex.replay(ephemeral=True)[0].content == "Fixed."
    assert codex.file("out.txt") == "fixed\n"
    assert "`sh lint.sh`" in codex.failure(files={"lint.sh": "exit 1"}, ephemeral=True)


@on_both
def test_conversations_at_the_same_time_get_their_own_steps(bench):
    def at_once(model, *prompts):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda prompt: bench.harness.ask(model, prompt), prompts))

    def in_turn(model, *prompts):
        for prompt in prompts:
            bench.harness.ask(model, prompt)

    bench.record([shell("echo a"), "A.", shell("echo b"), "B."], "Say a.", "Say b.", program=in_turn)
    runs = bench.replay("Say b.", "Say a.", program=at_once)
    assert {run.input: run.content for run in runs} == {"Say a.": "A.", "Say b.": "B."}


def test_the_openai_client_beside_an_agent_is_played_from_the_cassette(claude):
    def program(model, prompt, url):
        plan = OpenAI(base_url=url, api_key=DUMMY_KEY).responses.create(model="gpt-5.5", input=prompt).output_text
        claude.harness.ask(model, plan)

    with ScriptedCodex(["Lint it."]) as planner:
        claude.record(program=program, url=planner.url)
        runs = claude.replay(program=program, url=planner.url)
    assert [run.content for run in runs] == ["Lint it.", "Fixed."]
    assert (len(planner.ledger), claude.file("out.txt")) == (1, "fixed\n")


@pytest.mark.binary
@on_both
def test_one_command_makes_a_test_of_a_stored_session(harness, tmp_path, capsys):
    db, test = str(tmp_path / "runs.db"), tmp_path / "suite" / "test_incident.py"
    with harness.Model([*SCRIPT, "Bye."]) as model, harnesslog.instrument([StoreSink(db)]):
        write(model.cwd, PROJECT)
        harness.ask(model, "Fix 'it'.", "Thanks.")
    with harnesslog.Store(db) as store:
        run_id = store.runs().items[0].run_id
    write(tmp_path / "project", PROJECT)
    words = ["make-test", run_id[:8], str(test), "--session", "--folder", str(tmp_path / "project"), "--db", db]
    assert cli(words) == 0
    assert "2 runs" in capsys.readouterr().out
    assert cli(words) == 1
    assert "--force" in capsys.readouterr().err

    (test.parent / "test_marker.py").write_text(
        "import pytest\nfrom test_incident import agent\n\n"
        '@pytest.mark.cassette("test_incident.jsonl", run_tools=True, match=["results"])\n'
        "def test_without_its_script(tmp_path):\n    agent(tmp_path, ['Fix.'])\n"
    )
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=test.parent, capture_output=True, text=True)
    assert "1 failed, 1 passed in" in done.stdout, done.stdout
    assert "FAILED test_marker.py" in done.stdout and "`sh lint.sh`" in done.stdout


@pytest.mark.parametrize("text", ["{}", '{"run_id": "a"}'])
def test_a_damaged_file_is_refused(claude, text):
    claude.tape.write_text(text)
    assert str(claude.tape) in claude.failure()
    assert use_cassette(claude.tape, "all", run_tools=True).recording


@pytest.mark.binary
def test_the_settings_that_every_turn_sends_are_kept_once_and_a_later_change_still_counts(tmp_path):
    def program(model, last_effort="low"):
        with Codex(model.config()) as codex:
            thread = codex.thread_start()
            for number, effort in enumerate(["low", "low", "low", last_effort]):
                thread.run(f"Question {number}.", effort=effort)

    bench = Bench(CODEX, tmp_path)
    bench.record(["One.", "Two.", "Three.", "Four."], "low", program=program)
    with ScriptedCodex([]) as model, use_cassette(bench.tape, "none", run_tools=True) as cassette:
        write(model.cwd, PROJECT)
        program(model)
    pair = cassette.director._pairing.pairs[-1]
    for launch in (pair.launch, pair.live.launch):
        assert [name for name, _ in launch.sent] == ["thread/start", "turn/start"]
    assert 'set-up of the run "Question 3."' in bench.failure("high", program=program)

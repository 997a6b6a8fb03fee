"""A package that registers a harness by entry point, and packages that do so badly."""

import json
import os
import re
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest

from tests.ingest.support import stored

PLUG_IN = Path(__file__).with_name("plug_in")
PREAMBLE = """
import harnesslog, logging, sys
from harnesslog.sinks import MemorySink
from parrot import Parrot
logging.basicConfig()
sink = MemorySink()
"""


class Site:
    """A folder of installed packages, and programs that have it on their path."""

    def __init__(self, folder):
        self.folder, self.db = folder, folder / "runs.db"
        path = os.pathsep.join([str(folder), str(PLUG_IN)])
        self.env = {**os.environ, "PYTHONPATH": path, "HOME": str(folder), "HARNESSLOG_DB": str(self.db)}

    def install(self, name, target):
        info = self.folder / f"{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[harnesslog.harnesses]\n{name} = {target}\n")

    def install_parrot(self):
        project = tomllib.loads((PLUG_IN / "pyproject.toml").read_text())["project"]
        self.install("parrot", project["entry-points"]["harnesslog.harnesses"]["parrot"])

    def install_other(self, source):
        prelude = """
from harnesslog.harnesses.descriptor import *
from harnesslog.harnesses.history import *
HARNESS = Harness("other", "other", "Other", "other_sdk", "other-sdk", "other_tap", "other:Turns")
"""
        (self.folder / "other.py").write_text(prelude + textwrap.dedent(source))
        self.install("other", "other:HARNESS")

    def python(self, *arguments):
        done = subprocess.run(
            [sys.executable, "-B", *map(str, arguments)], env=self.env, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done

    def program(self, code):
        return self.python("-c", PREAMBLE + textwrap.dedent(code))

    def harnesslog(self, *arguments):
        return self.python("-m", "harnesslog", *arguments)

    def outline(self):
        return [(r.source, r.user_id, r.input, r.content, r.metrics.output_tokens) for r in stored(self.db)]


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    site.install_parrot()
    return site


@pytest.mark.slow
def test_it_is_recorded_live_and_its_history_adds_only_the_rest(site):
    done = site.program("""
        parrot = Parrot()
        parrot.ask("Before.")
        with harnesslog.instrument(), harnesslog.scope(user_id="ada"):
            parrot.ask("Hello there.")
    """)
    summary = json.loads(site.harnesslog("import", "--json").stdout)
    assert (done.stderr, summary["added"], summary["known"]) == ("", 1, 1)
    assert site.outline() == [
        ("imported", None, "Before.", "Before. Before.", 2),
        ("live", "ada", "Hello there.", "Hello there. Hello there.", 4),
    ]


@pytest.mark.slow
def test_a_failure_reaches_the_caller_and_the_record(site):
    done = site.program("""
        with harnesslog.instrument([sink]):
            try:
                Parrot().ask("")
            except ValueError as error:
                print(error)
        print(sink.runs[0].status, sink.runs[0].error.message)
    """)
    assert done.stdout.splitlines() == ["there is nothing to say back", "failed there is nothing to say back"]


@pytest.mark.slow
def test_it_is_chosen_by_name(site):
    done = site.program("""
        for name in ("codex", "parrot"):
            with harnesslog.instrument(harnesses=[name]):
                Parrot().ask(name)
    """)
    assert (done.stderr, [run.input for run in stored(site.db)]) == ("", ["parrot"])
    found = [site.harnesslog("export", "--sdk", name).stdout.count("\n") for name in ("parrot", "parrot-sdk", "codex")]
    assert found == [1, 1, 0]


@pytest.mark.slow
def test_its_command_line_is_recorded(site):
    script = site.folder / "agent.py"
    script.write_text((PLUG_IN / "parrot.py").read_text())
    site.harnesslog("exec", "--user", "ada", "--", sys.executable, "-B", "-m", "parrot", "--json", "One.")
    site.harnesslog("exec", "--user", "bo", "--", sys.executable, "-B", "-m", "parrot", "Two.")
    site.harnesslog("exec", "--harness", "parrot", "--", sys.executable, script, "--json", "Three.")
    assert site.outline() == [
        ("live", "ada", "One.", "One. One.", 2),
        ("imported", "bo", "Two.", "Two. Two.", 2),
        ("live", None, "Three.", "Three. Three.", 2),
    ]


@pytest.mark.slow
def test_a_file_that_was_foreign_is_imported_once_its_harness_is_installed(tmp_path):
    site = Site(tmp_path)
    site.program("Parrot().ask('Hi.')")
    (tmp_path / ".parrot/run.jsonl").write_text(
        json.dumps({"type": "result", "subtype": "success", "session_id": "s", "result": "Other."})
    )
    assert json.loads(site.harnesslog("import", tmp_path / ".parrot", "--json").stdout)["added"] == 1
    site.install_parrot()
    assert json.loads(site.harnesslog("import", tmp_path / ".parrot", "--json").stdout)["added"] == 1
    (tmp_path / "parrot-1.0.dist-info/entry_points.txt").unlink()
    summary = json.loads(site.harnesslog("import", tmp_path / ".parrot", "--json").stdout)
    assert [skip["reason"][:16] for skip in summary["skipped"]] == ["not a transcript"]


@pytest.mark.binary
@pytest.mark.parametrize("control", [None, "absent_module"])
def test_without_control_it_is_refused_under_a_budget_which_still_holds_the_others(tmp_path, control):
    site = Site(tmp_path)
    site.install_other(f"""
        from harnesslog_parrot import HARNESS
        HARNESS = HARNESS._replace(control={control!r} and Controls({control!r}))
    """)
    done = site.program("""
        from harnesslog.testing import Forever, ScriptedCodex, shell
        from openai_codex import Codex
        with harnesslog.instrument([sink]), ScriptedCodex([Forever(shell("true"))]) as model:
            with harnesslog.scope(budget=harnesslog.Budget(tokens=1)):
                try:
                    Parrot().ask("Inside.")
                except harnesslog.ControlError as error:
                    print(error)
                with Codex(model.config()) as codex:
                    codex.thread_start().run("Go on for ever.")
            Parrot().ask("Outside.")
        print(sorted((run.input, run.status) for run in sink.runs))
    """)
    refusal, runs = done.stdout.splitlines()
    assert refusal.startswith("a budget cannot be held for parrot, since it")
    assert runs == "[('Go on for ever.', 'stopped'), ('Outside.', 'completed')]"
    assert ("cannot load the control part" in done.stderr) == bool(control)
    assert "Inside." not in "".join(path.read_text() for path in (tmp_path / ".parrot").iterdir())


@pytest.mark.slow
def test_a_cassette_says_that_it_cannot_hold_it(site):
    done = site.program(f"""
        from harnesslog.testing import CassetteError, use_cassette
        try:
            with use_cassette({str(site.folder / "cassette.jsonl")!r}, "all"):
                Parrot().ask("Hi.")
        except CassetteError as error:
            print(error)
    """)
    assert "parrot, which has no cassette part" in done.stdout


BROKEN = {
    "raises": ("raise RuntimeError('no licence')", "no licence"),
    "exits": ("raise SystemExit(3)", "SystemExit"),
    "is no harness": ("HARNESS = {}", "it is a dict"),
    "takes a name": ("HARNESS = HARNESS._replace(name='claude')", "another harness is known as claude"),
    "cannot be hashed": ("HARNESS = HARNESS._replace(timings=[])", "unhashable"),
    "has a bad pattern": ("HARNESS = HARNESS._replace(timings=('(',))", "unterminated"),
    "has no tap": ("HARNESS = HARNESS._replace(sdk_module='json')", "cannot record other-sdk"),
    "has no history": ("HARNESS = HARNESS._replace(history='absent:History')", "history part of the harness other"),
    "cannot sniff": (
        """
        class Faulty(History):
            formats = {"other": Transcript(None)}
            def sniff(self, row): raise KeyError
            def folders(self, env): raise KeyError
        HARNESS = HARNESS._replace(history="other:Faulty")
        """,
        "asking Faulty",
    ),
    "cannot read": (
        """
        class Faulty(History):
            formats = {"other": Transcript(None)}
            def sniff(self, row): return Head("other") if b"hieroglyph" in row else None
        HARNESS = HARNESS._replace(history="other:Faulty")
        """,
        "reading a file of the format other",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_plug_in_is_logged_and_costs_only_itself(site, fault):
    source, logged = BROKEN[fault]
    site.install_other(source)
    (site.folder / ".parrot").mkdir()
    (site.folder / ".parrot/other.jsonl").write_text('{"hieroglyph": 1}\n')
    done = site.program("""
        Parrot().ask("Before.")
        with harnesslog.instrument():
            with harnesslog.scope(budget=harnesslog.Budget(tokens=1)):
                pass
            Parrot().ask("During.")
        harnesslog.import_runs()
    """)
    assert [(source, prompt) for source, _, prompt, *_ in site.outline()] == [
        ("imported", "Before."),
        ("live", "During."),
    ]
    assert logged in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("adapter", ["absent:Command", "other:Faulty"])
def test_a_broken_command_part_costs_only_itself(site, adapter):
    site.install_other(f"""
        from harnesslog_parrot.command import ParrotCommand
        class Faulty(ParrotCommand):
            def is_headless(self, line): raise KeyError
        HARNESS = HARNESS._replace(command=Command(("other",), {adapter!r}))
    """)
    done = site.harnesslog("exec", "--", sys.executable, "-X", "other", "-Bm", "parrot", "--json", "One.")
    assert (site.outline(), "harnesslog met" in done.stderr) == ([("live", None, "One.", "One. One.", 2)], True)


@pytest.mark.slow
def test_instrument_loads_only_the_descriptors(tmp_path):
    site = Site(tmp_path)
    site.install_parrot()
    loaded = site.python("-c", "import harnesslog, sys; harnesslog.instrument([]); print(*sys.modules)").stdout.split()
    own = [name for name in loaded if re.search(r"parrot|claude|codex|openai", name)]
    assert sorted(own) == [*(f"harnesslog.harnesses.{n}" for n in ("claude", "codex", "openai")), "harnesslog_parrot"]


def test_the_docs_quote_the_plug_in_as_it_is():
    page = (Path(__file__).parents[2] / "docs/adding-a-harness.md").read_text()
    quoted = re.findall(r"^# fragment of (\S+)\n(.*?)^```", page, re.S | re.M)
    assert len(quoted) == 6
    assert [name for name, text in quoted if text not in (PLUG_IN / name).read_text()] == []

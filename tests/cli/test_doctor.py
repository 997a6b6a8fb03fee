import json
import os

import pytest

from harnesslog.harnesses import seams
from harnesslog.harnesses.registry import HARNESSES
from harnesslog.testing import ScriptedClaude, ScriptedCodex
from tests.cli.test_demo import harnesslog
from tests.harnesses.test_plug_ins import Site
from tests.support.changed_sdks import copy_of, released_as, renamed
from tests.support.collector import Receiver

OF_SDKS = [f"{name}{part}" for name in ("claude", "codex", "openai") for part in ("", " control", " cassettes")]


def troubles(*changed):
    """The exit code, and the checks of the SDKs that are not ok. Each of `changed` is the variables of one copy."""
    path = os.pathsep.join(variables["PYTHONPATH"] for variables in changed)
    done = harnesslog("doctor", "--json", PYTHONPATH=path)
    checks = {check["name"]: check for check in json.loads(done.stdout)}
    unsound = [name for name in OF_SDKS if checks[name]["status"] != "ok"]
    return done.returncode, {name: "{status}: {detail}".format(**checks[name]) for name in unsound}


@pytest.mark.binary
def test_the_doctor_passes_a_sound_set_up_and_uses_nothing_of_the_users(tmp_path):
    with Receiver() as collector, ScriptedClaude([]) as claude, ScriptedCodex([]) as codex:
        users = {**claude.environ(), **codex.environ(), **collector.environment()}
        before = sorted([*claude.root.rglob("*"), *codex.codex_home.rglob("*")])
        done = harnesslog("doctor", "--json", "--db", tmp_path / "new.db", **users)
        assert not claude.ledger and not codex.ledger
        assert sorted([*claude.root.rglob("*"), *codex.codex_home.rglob("*")]) == before
    assert done.returncode == 0
    statuses = {check["name"]: check["status"] for check in json.loads(done.stdout)}
    assert statuses.items() >= dict.fromkeys((*OF_SDKS, "store", "collector"), "ok").items()
    assert not (tmp_path / "new.db").exists()


@pytest.mark.binary
def test_the_doctor_names_what_does_not_answer(tmp_path):
    (tmp_path / "notes.txt").write_text("not a store\n" * 100)
    with Receiver() as collector:
        collector.answer = lambda request: (404, b"")
        done = harnesslog("doctor", "--db", tmp_path / "notes.txt", **collector.environment())
    assert done.returncode == 1
    assert [line.split()[1] for line in done.stdout.splitlines() if line.startswith("failed")] == ["store", "collector"]


@pytest.mark.binary
@pytest.mark.parametrize(
    ("part", "claude", "codex"),
    [
        ("", "_options", "_router"),
        (" control", "_session_state", "_request_raw"),
        (" cassettes", "_ready", "_read_message"),
    ],
)
def test_the_doctor_names_what_has_been_renamed_and_what_that_breaks(tmp_path, part, claude, codex):
    code, found = troubles(renamed("claude_agent_sdk", tmp_path, claude), renamed("openai_codex", tmp_path, codex))
    assert code == 1
    for check, name in ((f"claude{part}", claude), (f"codex{part}", codex)):
        assert found[check].startswith("failed") and f".{name}" in found[check]
    assert not [check for check in found if check.startswith("openai") or (part and " " not in check)]


@pytest.mark.binary
def test_the_doctor_fails_an_sdk_whose_names_are_all_in_place_but_whose_turn_is_not_recorded(tmp_path):
    reads_past = {"self.transport.read_messages": "self.transport._read_messages_impl"}
    writes_past = {"self._write_message(message)": "self._proc.stdin.write(json.dumps(message) + chr(10))"}
    code, found = troubles(
        copy_of("claude_agent_sdk", tmp_path, reads_past),
        copy_of("openai_codex", tmp_path, writes_past),
    )
    assert code == 1
    assert all("a scripted turn is not recorded as it was served" in found[name] for name in ("claude", "codex"))


@pytest.mark.binary
def test_the_doctor_passes_an_sdk_that_lacks_a_detail_and_says_which(tmp_path):
    code, found = troubles(renamed("openai_codex", tmp_path, "subscribers"))
    assert code == 0
    assert found["codex"].startswith("limited") and "caller_left" in found["codex"]


@pytest.mark.binary
def test_the_doctor_tells_an_sdk_that_is_too_old_the_version_that_is_needed(tmp_path):
    code, found = troubles(released_as("openai_codex", tmp_path, "0.144.4"))
    assert code == 1
    assert found["codex"] == "failed: openai-codex 0.144.4 is too old for harnesslog: install 0.147.0 or later"


@pytest.mark.binary
def test_the_doctor_fails_an_openai_whose_async_client_goes_past_the_tap(tmp_path):
    goes_past = {"await self.request": "await self._request", "async def request": "async def _request"}
    changed = copy_of("openai", tmp_path, goes_past)
    with next(tmp_path.rglob("_base_client.py")).open("a") as file:
        file.write("\nAsyncAPIClient.request = lambda self, cast_to, options: None\n")
    code, found = troubles(changed)
    assert code == 1
    assert "one turn gave 0 runs (async" in found["openai"]


@pytest.mark.binary
def test_the_doctor_names_each_faulty_plug_in_and_blames_no_other(tmp_path):
    site = Site(tmp_path)
    site.install("broken", "nowhere:HARNESS")
    faults = {
        "mistyped": 'normalizer="harnesslog_parrot.turns:Turnz"',
        "unmade": 'normalizer="builtins:object"',
        "past": 'history="harnesslog_parrot.history:Nope"',
        "dotted": 'sdk_module="acme.parrot"',
    }
    for name, fault in faults.items():
        names = dict.fromkeys(("name", "sdk", "sdk_module", "distribution"), name)
        source = f"import harnesslog_parrot\nHARNESS = harnesslog_parrot.HARNESS._replace(**{names})._replace({fault})"
        (tmp_path / f"{name}.py").write_text(source)
        site.install(name, f"{name}:HARNESS")
    done = harnesslog("doctor", "--json", PYTHONPATH=site.env["PYTHONPATH"])
    assert {check["name"]: check["status"] for check in json.loads(done.stdout)}.items() >= {
        **dict.fromkeys(OF_SDKS, "ok"),
        **dict.fromkeys(("broken plug-in", "mistyped", "unmade", "past history"), "failed"),
        "past": "limited",
        "dotted": "skipped",
    }.items()


@pytest.mark.parametrize("part", ["normalizer", "tap"])
def test_a_mistyped_part_is_not_blamed_on_the_sdk(caplog, part):
    assert seams.tap(HARNESSES["openai"]._replace(**{part: "nowhere"}), seams.never_connects) is None
    assert f"its {part} nowhere does not load" in caplog.text and "Upgrade" not in caplog.text


@pytest.mark.parametrize("name", ["json_data", "extra_json"])
def test_the_fields_of_an_openai_request_are_among_the_seams(name):
    named = {seam.name: seam for seam in seams.seams_of(HARNESSES["openai"], seams.never_connects)}
    seam = named[f"FinalRequestOptions.{name}"]
    assert not seams.moved([seam]) and seams.moved([seam._replace(name=f"{seam.name}_")])

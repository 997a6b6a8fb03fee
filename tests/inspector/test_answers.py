"""HTTP and MCP give each answer as the command line does."""

import json
from contextlib import closing

import pytest

from harnesslog.cli.main import run
from tests.inspector.support import during, rich_run
from tests.inspector.test_mcp import drive
from tests.sinks.alerts.support import Hook, Program, failed
from tests.support.runs import make_call, make_run, make_setup, make_tool

KEY = "sk-ant-" + "A1b2" * 10


@pytest.fixture
def command(path, capsys):
    def call(*arguments, parse=json.loads):
        assert run([*arguments, "--db", path]) in (0, 3)
        return parse(capsys.readouterr().out)

    return call


@pytest.fixture
def filled(sink, path):
    sink.write([rich_run(), *(make_run(f"{build}-{n}", build=build) for build in ("v1", "v2") for n in range(3))])
    with closing(Hook()) as hook, closing(Program(path, hook.url)) as program:
        assert program.ends(failed())


def test_http_gives_what_the_commands_print(filled, client, command):
    [incident] = command("incidents", "--json")["items"]
    same = {
        "/runs/rich/explanation": ["explain", "rich"],
        "/sessions/session-1/explanation": ["explain", "--session", "session-1"],
        "/comparison?old=v1&new=v2": ["compare", "v1", "v2"],
        "/report?build=v1": ["report", "--build", "v1"],
        "/report?content=true": ["report", "--content"],
        "/incidents": ["incidents"],
        f"/incidents/{incident['incident_id']}": ["incidents", incident["incident_id"]],
        "/alert-rules": ["incidents", "--rules"],
    }
    for url, arguments in same.items():
        assert client.get(url).json() == command(*arguments, "--json"), url
    estimated = command("usage", "--by", "build", "--estimate", "--json")
    assert client.get("/estimate?by=build").json() == estimated | {"next_offset": None}
    assert client.get("/report?format=markdown").text == command("report", parse=str)
    assert [(build["name"], build["runs"]) for build in client.get("/builds").json()] == [("v1", 3), ("v2", 3)]
    wrong = ("/comparison?old=v1&new=v9", "/comparison?old=v1&new=v1", "/report?biuld=v1", "/incidents/zz")
    assert [client.get(url).status_code for url in wrong] == [404, 400, 422, 404]


@pytest.mark.slow
def test_mcp_gives_what_the_commands_print(filled, path, command):
    explained, compared = command("explain", "rich", "--json"), command("compare", "v1", "v2", "--json")
    incidents = command("incidents", "--json")

    estimated, scored = command("usage", "--estimate", "--json"), command("score", "rich", "good", "1", "--json")
    reported = command("report", "--json")

    async def scenario(call, client):
        assert await call("get_usage", estimate=True) == estimated | {"next_offset": None}
        assert (await call("inspect_run", run_id="rich"))["scores"] == [scored]
        assert (await call("explain_cost", run_id="rich"))["causes"]["items"] == explained["causes"]
        assert (await call("explain_cost", session_id="session-1"))["run_count"] > 1
        assert "either" in await call("explain_cost")
        assert [build["name"] for build in (await call("list_builds"))["items"]] == ["v2", "v1"]
        assert await call("compare_builds", old="v1", new="v2") == compared
        assert "no run has the build" in await call("compare_builds", old="v1", new="v9")
        assert await call("get_report") == reported
        assert await call("get_incidents") == incidents
        assert len((await call("get_incidents", incident_id=incidents["items"][0]["incident_id"]))["run_ids"]) == 1

    drive(path, scenario)


def test_a_secret_that_reached_the_store_is_in_no_answer(sink, client):
    tools = [make_tool(arguments={"command": f"echo {KEY}"}, status="error")]
    sink.write([make_run("old", build="v1", setup=make_setup(f"key {KEY}"), input=f"key {KEY}", tools=tools)])
    sink.write(
        [
            make_run("new", build="v2", setup=make_setup("Be kind.", instructions_hash="other")),
            rich_run(text=f"key {KEY}"),
        ]
    )
    for url in ("/report?content=true", "/comparison?old=v1&new=v2"):
        text = client.get(url).text
        assert ("REDACTED" in text, KEY in text) == (True, False), url
    assert KEY not in client.get("/sessions/session-1/explanation").text


def test_a_secret_that_reached_the_store_is_masked_in_an_explanation(sink, client):
    calls = [make_call("c1", **during(0, 1)), make_call("c2", input_tokens=9000, **during(2, 3))]
    tool = make_tool(arguments={"command": f"curl {KEY}"}, result="x" * 30_000, model_call_id="c1", **during(1, 2))
    sink.write([make_run("a", tools=[tool], model_calls=calls)])
    for route in ("/runs/a/explanation", "/sessions/session-1/explanation"):
        text = client.get(route).text
        assert ("curl [REDACTED]" in text, "sk-ant" in text) == (True, False), text

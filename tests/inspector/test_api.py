import asyncio
import hashlib
import http.client
import json
from contextlib import closing
from urllib.parse import quote

import httpx
import pytest
from starlette.testclient import TestClient

from harnesslog.cli.main import run as run_command
from harnesslog.inspector import create_app
from harnesslog.inspector.caps import FIELD, REPLY
from harnesslog.record import Artifact, RunError
from harnesslog.sinks.store import StoreSink
from harnesslog.store import times
from tests.inspector.support import DIFF, MARKUP, ODD_ID, hosting, rich_run, serving
from tests.support.runs import make_progress, make_run, make_tool, make_warning

KEY = "sk-ant-" + "api03-A1b2C3d4" * 4


def ids(response):
    return sorted(run["run_id"] for run in response.raise_for_status().json()["items"])


@pytest.mark.parametrize(
    ("route", "command"),
    [
        ("/runs", ["runs"]),
        ("/runs/ric", ["show", "ric"]),
        ("/runs/rich/wait", ["wait", "rich"]),
        ("/usage?by=model", ["usage", "--by", "model"]),
        ("/usage?by=warning", ["usage", "--by", "warning"]),
        ("/usage?by=metadata.sdk&metadata=sdk=codex", ["usage", "--by", "metadata.sdk", "--metadata", "sdk=codex"]),
        ("/runs?sort=cost&limit=1", ["runs", "--sort", "cost", "-n", "1"]),
        ("/tools?sort=calls", ["tools", "--sort", "calls"]),
    ],
)
def test_a_route_answers_as_its_command_prints(db, capfd, route, command):
    with closing(StoreSink(db)) as sink:
        sink.write([rich_run(), make_run("other", sdk="codex")])
    assert run_command([*command, "--json", "--db", db]) == 0
    app = create_app(db, external_auth=True)
    with app.state.reader.store:
        answer = TestClient(app, base_url="http://localhost").get(route).json()
    assert (answer.pop("next_offset", None), answer) == (None, json.loads(capfd.readouterr().out))


def test_metadata_is_offered_filtered_and_masked(sink, client):
    sink.write([make_run("a", metadata={"note": KEY, "password": "hunter2", "link": "a=b", "seats": 3}), make_run("b")])
    assert client.get("/choices").json()["metadata_keys"] == ["link", "note", "password", "sdk", "seats"]
    assert ids(client.get("/runs?metadata=link=a=b&metadata=seats=3&metadata=")) == ["a"]
    for name, shown in (("note", "[REDACTED]"), ("password", "[REDACTED]"), ("seats", "3")):
        assert [row["key"] for row in client.get(f"/usage?by=metadata.{name}").json()["rows"]] == [None, shown]
    assert [client.get(route).status_code for route in ("/runs?metadata=link", "/usage?by=customer")] == [400, 422]


def test_usage_is_paged_and_its_total_is_of_all_pages(sink, client):
    sink.write([make_run(name, session_id=name) for name in "abc"])
    first, last = (client.get(f"/usage?by=session&limit=2&offset={offset}").json() for offset in (0, 2))
    assert [row["key"] for page in (first, last) for row in page["rows"]] == ["a", "b", "c"]
    assert [(page["next_offset"], page["total"]["runs"]) for page in (first, last)] == [(2, 3), (None, 3)]


def test_runs_are_filtered_and_paged(sink, client):
    odd = {"agent_id": "x", "project": "p", "status": "failed", "input": "Needle", "warnings": [make_warning()]}
    sink.write([make_run("a", sdk="codex", **odd), make_run("b"), make_run("c", parent_run_id="a")])
    for query in (
        "status=lost,failed",
        "agent=x",
        "project=p",
        "sdk=codex",
        "model=gpt-5",
        "warning=retry",
        "text=needle",
    ):
        assert ids(client.get(f"/runs?{query}")) == ["a"], query
    assert ids(client.get("/runs?since=2026-03-04")) == []
    assert ids(client.get("/runs/a/children")) == ["c"]
    first = client.get("/runs?limit=2")
    assert sorted(ids(first) + ids(client.get("/runs", params={"cursor": first.json()["next_cursor"]}))) == [
        "a",
        "b",
        "c",
    ]


@pytest.mark.parametrize(
    ("route", "status", "words"),
    [
        ("/runs/none", 404, "no run has the id"),
        ("/runs/a", 400, "more than one"),
        ("/runs?since=soon", 400, "is not a date"),
        ("/runs?status=fine", 400, "unknown status"),
        ("/runs?agnet=x", 422, "agnet"),
        ("/sessions/none/runs", 404, "no session"),
        ("/runs/a1/actors/none/logs", 404, "no actor"),
    ],
)
def test_a_bad_request_names_its_cause(sink, client, route, status, words):
    sink.write([make_run("a1"), make_run("a2")])
    response = client.get(route)
    assert (response.status_code, words in response.text) == (status, True)


def test_ids_may_hold_slashes_spaces_and_markup(sink, path):
    shorter = ODD_ID.removesuffix("/runs")
    sink.write([make_run(ODD_ID, session_id=ODD_ID, agent_id=ODD_ID), make_run("b", session_id=shorter)])
    odd = quote(ODD_ID, safe="")
    with hosting(create_app(path, external_auth=True)) as url, httpx.Client(base_url=url) as client:
        assert client.get(f"/sessions/{odd}").json()["session_id"] == ODD_ID
        assert ids(client.get(f"/sessions/{odd}/runs")) == [ODD_ID]
        assert ids(client.get(f"/sessions/{quote(shorter, safe='')}/runs")) == ["b"]
        assert client.get(f"/agents/{odd}/runs/{odd}", params={"session_id": ODD_ID}).json()["run_id"] == ODD_ID
        assert client.get(f"/agents/{odd}/runs/{odd}?session_id=other").status_code == 404
        assert client.get(f"/agents/{odd}/runs/b").status_code == 404


def test_a_session_adds_up_its_settled_runs_and_infers_nothing(sink, client):
    sink.write(
        [
            make_run(),
            make_run(status="failed"),
            make_run(session_id="bare", metadata={}, model=None, model_provider=None),
        ]
    )
    sink.progress([make_progress("live")])
    session, bare = client.get("/sessions/session-1").json(), client.get("/sessions/bare").json()
    assert (session["run_count"], session["metrics"]["input_tokens"], session["metrics"]["cost"]) == (3, 4000, 0.02)
    assert (session["metadata"], session["model_provider"]) == ({"sdk": "claude-agent-sdk"}, "anthropic")
    assert (bare["metadata"], bare["model"], bare["model_provider"]) == ({}, None, None)


def test_the_parts_of_a_run_have_routes(sink, client):
    sink.write([rich_run()])

    def get(route):
        return client.get(f"/runs/rich/{route}").raise_for_status().json()

    first = get("messages?limit=1")
    assert (first["total"], first["next_offset"], get("messages?offset=1")["items"][0]["role"]) == (2, 1, "assistant")
    assert [entry.get("tool_call_id") for entry in get("transcript")["items"]] == [None, "spawn", "edit", None]
    assert [entry["name"] for entry in get("actors/sub%2F1/logs")["items"]] == ["Edit"]
    assert [actor["actor_id"] for actor in get("actors")["items"]] == ["main", "sub/1"]
    assert get("actors/counts")["by_state"] == {"completed": 1, "failed": 1}
    assert get("tasks/counts") == {"total": 1, "by_state": {"completed": 1}, "by_kind": {"plan": 1}}
    assert (get("tasks")["items"][0]["task_id"], get("tools/edit")["result"]) == ("t1", "plain")


def test_commits_attachments_and_links_are_served_as_text(sink, client):
    artifacts = [
        Artifact(artifact_id="c", kind="commit", commit="a" * 40, value={"message": "Fix it\n\nWhy.", "files": []}),
        Artifact(artifact_id="r", kind="attachment", name="Report", value=MARKUP),
        Artifact(artifact_id="l", kind="link", name="Odd", value="javascript:alert(1)"),
        Artifact(artifact_id="e", path=".env", change="add", omitted="secret"),
    ]
    sink.write([make_run("a", artifacts=artifacts)])
    listed = client.get("/runs/a/artifacts").json()["items"]
    assert [each["content_type"] for each in listed] == ["application/json", "text/plain", "text/plain", None]
    assert client.get("/runs/a/artifacts/r/content").text == MARKUP
    page = client.get("/ui/runs/a?tab=artifacts").text
    assert all(words in page for words in ("aaaaaaaa Fix it", "Report", "left out: secret"))
    assert MARKUP not in page
    assert 'href="javascript' not in page


def test_artifact_content_is_plain_text_from_the_store(sink, client):
    sink.write([rich_run(text=MARKUP)])
    diff, _, bare = client.get("/runs/rich/artifacts").json()["items"]
    content = client.get("/runs/rich/artifacts/file%2F1/content")
    assert content.text == f"{DIFF}+{MARKUP}"
    assert content.headers["content-type"].startswith("text/plain")
    assert content.headers["x-content-type-options"] == "nosniff"
    assert (diff["size_bytes"], diff["sha256"]) == (len(content.content), hashlib.sha256(content.content).hexdigest())
    assert client.get("/runs/rich/artifacts/output/content").json() == {"answer": MARKUP}
    assert (bare["size_bytes"], client.get("/runs/rich/artifacts/bare/content").status_code) == (None, 404)


def test_a_secret_that_reached_the_store_is_masked_wherever_it_is_served(sink, client):
    sink.write([rich_run(text=KEY, error=RunError(type="unknown", message=KEY))])
    parts = ["", "?max_chars=20", "/wait", "/messages", "/transcript", "/actors", "/tasks", "/tools/edit/result"]
    tabs = ["timeline&step=edit", "transcript", "artifacts", "details"]
    routes = ["/runs", "/sessions", "/sessions/session-1", "/runs/rich/artifacts/output/content", "/ui", "/ui/sessions"]
    for route in [*routes, *(f"/runs/rich{part}" for part in parts), *(f"/ui/runs/rich?tab={tab}" for tab in tabs)]:
        text = client.get(route).text
        assert ("[REDACTED]" in text, "sk-ant" in text) == (True, False), route


def test_large_content_is_cut_and_can_be_read_in_pieces(sink, client):
    huge = "".join(f"{number}\n" for number in range(400_000))
    many = [make_tool(f"t{number}", result="word " * 4000) for number in range(400)]
    sink.write([make_run("huge", tools=[make_tool(arguments={"path": "a", "content": huge}, result=huge)])])
    sink.write([make_run("many", tools=many)])
    tool = client.get("/runs/huge").json()["tools"][0]
    assert (tool["result"], tool["arguments"]["path"]) == (f"{huge[:FIELD]}[cut: was {len(huge)} characters]", "a")
    assert len(client.get("/ui/runs/huge").content) < 4 * FIELD
    assert len(client.get("/runs/many").content) < 1.2 * REPLY

    read, offset = "", "0"
    while offset:
        piece = client.get(f"/runs/huge/tools/toolu_1/result?offset={offset}")
        read, offset = read + piece.text.partition("[cut")[0], piece.headers.get("x-next-offset")
    assert read == huge


def test_a_run_that_was_lost_and_came_back_is_served_as_it_is_now(sink, client, monkeypatch):
    sink.progress([make_progress("a")])
    with monkeypatch.context() as patch:
        later = times.now() + 60 * times.SECOND
        patch.setattr(times, "now", lambda: later)
        assert client.get("/runs/a/wait").json()["status"] == "lost"
        assert "No ending was seen." in client.get("/ui/runs/a").text
    sink.write([make_run("a")])
    assert client.get("/runs/a").json()["status"] == "completed"


@pytest.mark.parametrize("ending", ["completed", "blocked"])
def test_more_waits_than_threads_hold_nothing_up_and_return_early(sink, path, ending):
    sink.progress([make_progress("a")])

    async def scenario(url):
        async with httpx.AsyncClient(base_url=url, timeout=200) as client:
            waits = [asyncio.create_task(client.get("/runs/a/wait?timeout=300")) for _ in range(50)]
            assert (await client.get("/runs/a/wait?timeout=0.5")).json()["status"] == "running"
            assert ids(await client.get("/runs")) == ["a"]
            assert not any(wait.done() for wait in waits)
            (sink.write if ending == "completed" else sink.progress)([make_run("a", status=ending)])
            assert {response.json()["status"] for response in await asyncio.gather(*waits)} == {ending}

    with hosting(create_app(path, external_auth=True)) as url:
        asyncio.run(scenario(url))


def test_a_store_that_is_not_there_yet_works_once_runs_arrive(sink, client):
    assert (client.get("/runs").status_code, client.get("/ui").status_code) == (503, 503)
    sink.write([make_run("a")])
    assert ids(client.get("/runs")) == ["a"]


@pytest.mark.slow
def test_an_open_wait_is_answered_when_the_server_stops(sink, path):
    sink.progress([make_progress("a")])
    with serving("--db", path) as url:
        waiting = http.client.HTTPConnection(url.removeprefix("http://"))
        waiting.request("GET", "/runs/a/wait?timeout=300")
        httpx.get(f"{url}/runs/a/wait?timeout=0.5", timeout=60).raise_for_status()
    with closing(waiting):
        assert json.load(waiting.getresponse())["run_id"] == "a"

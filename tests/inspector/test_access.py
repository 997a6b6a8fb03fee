import re
import subprocess
import sys
from socket import create_server

import httpx
import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

from harnesslog.cli.main import run as run_command
from harnesslog.inspector import create_app
from tests.inspector.support import rich_run, serving

HTML = {"Accept": "text/html"}


@pytest.fixture(autouse=True)
def stored(sink):
    sink.write([rich_run(agent_id="a", build="1")])


def mounted(path, prefix="", peer="127.0.0.1", **options):
    """A client of an application in this process. `peer` is only what the application is told."""
    outer = FastAPI(openapi_url=None)
    outer.mount(prefix, create_app(path, **options))
    return TestClient(outer, base_url="http://localhost", client=(peer, 1))


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:7777", 200),
        ("127.0.0.1", 200),
        ("[::1]:80", 200),
        ("other.test", 400),
        ("localhost.test", 400),
        ("", 400),
    ],
)
def test_only_loopback_names_are_answered_by_default(client, host, status):
    assert client.get("/runs", headers={"Host": host}).status_code == status


def test_other_machines_need_a_token_or_the_applications_own_sign_in(path):
    assert mounted(path, peer="192.0.2.1").get("/runs").status_code == 403
    with pytest.raises(ValueError, match="needs a token"):
        create_app(path, allowed_hosts=["runs.test"])
    client = mounted(path, peer="192.0.2.1", allowed_hosts=["Runs.test:8443"], external_auth=True)
    assert [client.get("/runs", headers={"Host": host}).status_code for host in ("runs.test", "other.test")] == [
        200,
        400,
    ]


def test_an_api_client_sends_the_token_as_a_bearer(path):
    client = mounted(path, token="s3cret")
    for headers in (
        {},
        {"Authorization": "Bearer s3cre"},
        {"Authorization": b"Bearer \xe9"},
        {"Cookie": "harnesslog="},
    ):
        for route in ("/runs", "/ui/runs/rich", "/openapi.json"):
            assert client.get(route, headers=headers).status_code == 401
    client.headers["Authorization"] = "Bearer s3cret"
    assert client.get("/runs").status_code == 200
    assert client.get("/openapi.json").json()["security"] == [{"token": []}]
    with pytest.raises(ValueError, match="the token must be"):
        create_app(path, token="")


def test_a_link_with_the_token_becomes_a_cookie_that_does_not_hold_it(path):
    client = mounted(path, "/ops", token="s3cret")
    assert client.get("/ops/ui?token=wrong", headers=HTML).status_code == 401
    response = client.get("/ops/ui/runs?agent=a&token=s3cret", headers=HTML)
    assert (response.status_code, str(response.url)) == (200, "http://localhost/ops/ui/runs?agent=a")
    cookie = response.history[0].headers["set-cookie"]
    assert ("s3cret" in cookie, "HttpOnly" in cookie, "Path=/ops;" in cookie) == (False, True, True)


@pytest.mark.parametrize(("prefix", "root"), [("", ""), ("/ops/agent runs", "/ops/agent%20runs")])
def test_every_link_and_asset_works_under_a_prefix_and_none_leaves_it(path, prefix, root):
    client = mounted(path, prefix)
    assert client.get(f"{root}/openapi.json").json()["servers"] == [{"url": root or "/"}]
    pending, seen = [f"{root}/"], set()
    for link in pending:
        response = client.get(link)
        assert response.status_code == 200, link
        assert "default-src 'none'; script-src 'self'" in response.headers["content-security-policy"]
        if "text/html" in response.headers["content-type"]:
            for found in re.findall(r'(?:href|src|action)="([^"#?][^"]*)"', response.text):
                assert found.startswith(f"{root}/"), found
                # One link of each shape: the filters combine without end.
                shape = re.sub(r"(?<!tab)=[^&]*", "", found)
                if shape not in seen:
                    seen.add(shape)
                    pending.append(found.replace("&amp;", "&"))
    assert {f"{root}/docs", f"{root}/ui/builds", f"{root}/ui/runs/rich?tab=usage", f"{root}/static/run.css"} <= seen


def test_serve_takes_its_token_from_the_environment(path, monkeypatch):
    monkeypatch.setenv("HARNESSLOG_TOKEN", "s3cret")
    with serving("--db", path, "--allow-host", "runs.test") as url:
        assert url.startswith("http://127.0.0.1:")
        assert httpx.get(f"{url}/runs").status_code == 401
        assert (
            httpx.get(f"{url}/runs", headers={"Authorization": "Bearer s3cret", "Host": "runs.test"}).status_code == 200
        )


def test_serve_refuses_in_one_line(path, capfd):
    with create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        for arguments, words in [
            (["--db", path, "--host", "0.0.0.0"], "needs a token"),
            (["--db", f"{path}.missing"], "there is no store"),
            (["--db", path], "cannot listen"),
        ]:
            assert run_command(["serve", "--port", port, *arguments]) == 1
            (line,) = capfd.readouterr().err.splitlines()
            assert words in line


@pytest.mark.parametrize(("command", "module"), [("serve", "fastapi"), ("mcp", "mcp")])
def test_a_missing_extra_costs_one_line(command, module):
    code = f"import sys; sys.modules[{module!r}] = None; from harnesslog.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, command], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (
        1,
        f"harnesslog: this command needs {module}: pip install 'harnesslog[server]'\n",
    )

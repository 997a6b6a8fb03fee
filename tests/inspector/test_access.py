import logging
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from socket import create_server

import httpx
import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

from harnesslog.cli.main import run as run_command
from harnesslog.inspector import create_app
from harnesslog.inspector.app import guarded_app
from harnesslog.inspector.http.guard import Access
from harnesslog.inspector.http.token_file import kept_token, token_path
from tests.inspector.support import hosting, rich_run, started

HTML = {"Accept": "text/html"}


@pytest.fixture(autouse=True)
def stored(sink):
    sink.write([rich_run(agent_id="a", build="1")])


def client_at(peer, app):
    """`peer` is only what the application is told. The oldest Starlette that we allow has no option for it."""

    async def told(scope, receive, send):
        await app(scope | {"client": (peer, 1)}, receive, send)

    return TestClient(told, base_url="http://localhost")


def mounted(path, prefix="", peer="127.0.0.1", **options):
    """A client of an application in this process."""
    outer = FastAPI(openapi_url=None)
    outer.mount(prefix, create_app(path, **options))
    return client_at(peer, outer)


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


def test_without_a_token_serve_answers_no_other_machine(path):
    app = guarded_app(path, Access(None, (), external_auth=False))
    assert client_at("192.0.2.1", app).get("/runs").status_code == 403


def test_an_application_needs_a_token_or_its_own_sign_in(path):
    with pytest.raises(ValueError, match="give it a token, or external_auth=True"):
        create_app(path)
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
        {"Cookie": f"{Access('s3cret', (), False).cookie_name}="},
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


@pytest.mark.slow
@pytest.mark.parametrize(("prefix", "root"), [("", ""), ("/ops/agent runs", "/ops/agent%20runs")])
def test_every_link_and_asset_works_under_a_prefix_and_none_leaves_it(path, prefix, root):
    client = mounted(path, prefix, external_auth=True)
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


def test_the_token_is_not_left_in_the_access_log_of_the_hosting_server(path, caplog):
    outer = FastAPI()
    outer.mount("/ops", create_app(path, token="s3cret"))
    with caplog.at_level(logging.INFO, "uvicorn.access"), hosting(outer) as url:
        assert httpx.get(f"{url}/ops/ui?token=s3cret&agent=a").headers["location"] == "/ops/ui?agent=a"
    (line,) = [record.getMessage() for record in caplog.records if record.name == "uvicorn.access"]
    assert "GET /ops/ui?agent=a HTTP" in line


@pytest.mark.slow
def test_serve_makes_a_token_and_keeps_it_in_a_private_file(path):
    with started("--db", path) as (link, note):
        url, token = link.split("/?token=")
        assert note.endswith(str(token_path()))
        assert (token_path().read_text(), token_path().stat().st_mode & 0o777) == (f"{token}\n", 0o600)
        assert httpx.get(f"{url}/runs").status_code == 401
        assert httpx.get(f"{url}/runs", headers={"Authorization": f"Bearer {token}"}).status_code == 200
        assert httpx.get(link, follow_redirects=True).raise_for_status().url == f"{url}/ui"
    assert kept_token(token_path()) == token


@pytest.mark.slow
def test_serve_has_a_token_even_where_it_cannot_keep_one(path):
    token_path().mkdir(mode=0o700, parents=True)
    with started("--db", path) as (link, note):
        assert "until the server stops" in note
        assert httpx.get(link.partition("?")[0]).status_code == 401
        assert httpx.get(link, follow_redirects=True).status_code == 200


def test_servers_that_start_together_agree_on_the_token_and_none_trusts_an_open_file(tmp_path):
    file = tmp_path / "new" / "token"
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(kept_token, [file] * 8))) == 1
    assert list(file.parent.iterdir()) == [file]
    file.chmod(0o644)
    with pytest.raises(ValueError, match="other users have access"):
        kept_token(file)


@pytest.mark.slow
def test_serve_takes_its_token_from_the_environment(path, monkeypatch):
    monkeypatch.setenv("HARNESSLOG_TOKEN", "s3cret")
    with started("--db", path, "--allow-host", "runs.test") as (link, note):
        url = link.rstrip("/")
        assert (url.startswith("http://127.0.0.1:"), "s3cret" in link + note, token_path().exists()) == (
            True,
            False,
            False,
        )
        assert httpx.get(f"{url}/runs").status_code == 401
        assert (
            httpx.get(f"{url}/runs", headers={"Authorization": "Bearer s3cret", "Host": "runs.test"}).status_code == 200
        )


def test_serve_refuses_in_one_line(path, capfd):
    with create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        for arguments, words in [
            (["--db", path, "--no-token", "--allow-host", "runs.test"], "needs a token"),
            (["--db", path, "--no-token", "--token", "s3cret"], "leave one out"),
            (["--db", f"{path}.missing"], f"Make it with `harnesslog demo --db {path}.missing`"),
            (["--db", path], "cannot listen"),
        ]:
            assert run_command(["serve", "--port", port, *arguments]) == 1
            (line,) = capfd.readouterr().err.splitlines()
            assert words in line


@pytest.mark.slow
@pytest.mark.parametrize(("command", "module"), [("serve", "fastapi"), ("mcp", "mcp")])
def test_a_missing_extra_costs_one_line(command, module):
    code = f"import sys; sys.modules[{module!r}] = None; from harnesslog.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, command], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (
        1,
        f"harnesslog: this command needs {module}: pip install 'harnesslog[server]'\n",
    )

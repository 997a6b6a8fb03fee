import os
import shutil
import subprocess
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright
from starlette.testclient import TestClient

from harnesslog.inspector import create_app
from harnesslog.sinks.store import StoreSink
from tests.inspector.support import COMMAND
from tests.support.postgres import db, postgres_url  # noqa: F401

expect.set_options(timeout=30_000)


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "runs.db")


@pytest.fixture
def sink(path):
    with closing(StoreSink(path)) as sink:
        yield sink


@pytest.fixture
def client(path):
    app = create_app(path, external_auth=True)
    with app.state.reader.store, TestClient(app, base_url="http://localhost") as client:
        yield client


@pytest.fixture(scope="session")
def demo_db(tmp_path_factory, binary):
    """The runs of `harnesslog demo`, from the real binaries."""
    path = str(tmp_path_factory.mktemp("demo") / "demo.db")
    subprocess.run([*COMMAND, "demo", "--db", path], check=True, stdout=subprocess.DEVNULL)
    return path


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("HARNESSLOG_TEST_STRICT") else pytest.skip)("there is no chromium on PATH")
    with sync_playwright() as playwright, closing(playwright.chromium.launch(executable_path=chromium)) as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Any error in its console, a breach of the CSP included, fails the test."""
    faults = []
    with closing(browser.new_page(viewport={"width": 1400, "height": 900})) as page:
        page.on(
            "console",
            lambda message: message.type == "error" and "401" not in message.text and faults.append(message.text),
        )
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield page
    assert faults == []

"""What receivers get, and what happens when they fail."""

import base64
import email.policy
import logging
import socketserver
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from harnesslog.sinks import AlertSink
from harnesslog.sinks.alerts import sending
from tests.sinks.alerts.support import TOKEN, Program, failed, good
from tests.support.collector import wait_until

SECRET = "whsec_" + base64.b64encode(b"s" * 32).decode()
HOSTILE = "<!channel> @everyone <b>x</b> [a](http://127.0.0.1) *b* `c`\r\nBcc: x\u2028"


def test_the_reference_library_verifies_the_signature(path, hook):
    with closing(Program(path, hook.url.replace("//", "//ann:p%40ss@"), secret=SECRET)) as program:
        assert program.ends(failed(agent_id=HOSTILE))
    [post] = hook.posts
    assert Webhook(SECRET).verify(post.body, post.headers)["data"]["agent_id"] == HOSTILE
    assert post.headers["authorization"] == "Basic " + base64.b64encode(b"ann:p@ss").decode()
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(post.body + b" ", post.headers)


def test_without_a_secret_the_stores_own_signs(path, hook, cli):
    secret = cli("incidents", "--secret", "--db", str(path)).strip()
    with closing(Program(path, hook.url)) as program:
        assert program.ends(failed())
    assert Webhook(secret).verify(hook.posts[0].body, hook.posts[0].headers)["type"] == "incident.opened"
    assert cli("incidents", "--secret", "--db", f"{path}.other").strip() != secret


@pytest.mark.slow
def test_notices_outlive_a_failing_receiver_and_a_restart_in_order(start, hook, caplog):
    hook.status, first = 500, start()
    assert not first.ends(failed()) and not first.ends(good()) and not first.ends(failed())
    first.close()
    assert "undelivered notices (it answered HTTP 500)" in caplog.text
    assert first.alerts.stats()["unsent"] == 3
    [tried] = {post.headers["webhook-id"] for post in hook.posts}
    hook.status, second = 200, start()
    second.alerts.warm_up()
    assert second.ends()
    assert [state for state, *_ in hook.news] == ["open", "resolved", "open"]
    assert next(post for post in hook.posts if post.status == 200).headers["webhook-id"] == tried


@pytest.mark.slow
def test_a_failed_notice_is_tried_again_unasked(path, hook):
    hook.status = 503
    with closing(Program(path, hook.url)) as program:
        program.alerts.write([failed()])
        wait_until(lambda: hook.posts)
        hook.status = 200
        wait_until(lambda: hook.news)


@pytest.mark.slow
def test_a_claim_holds_until_it_runs_out_and_a_hung_receiver_holds_up_nothing(start, hook, store, later):
    hook.gate.clear()
    hung, other = start(), start()
    hung.alerts.write([failed()])
    wait_until(lambda: hook.posts)
    hung.alerts.write([failed("network")])
    wait_until(lambda: len(store.incidents().items) == 2)
    other.alerts.warm_up()
    assert not other.alerts.flush_within(0)
    wait_until(lambda: len(hook.posts) == 2)
    assert [cause for _, cause, _ in hook.news] == ["billing", "network"]
    later(31)
    start().alerts.warm_up()
    wait_until(lambda: len(hook.posts) == 3)
    assert hook.posts[2].headers["webhook-id"] == hook.posts[0].headers["webhook-id"]
    hook.gate.set()
    assert hung.ends() and other.ends()


def test_an_attempt_has_a_time_limit(path, hook, monkeypatch):
    monkeypatch.setattr(sending, "ATTEMPT_SECONDS", 0.05)
    hook.gate.clear()
    with closing(Program(path, hook.url)) as program:
        began = time.monotonic()
        assert not program.ends(failed()) and time.monotonic() - began < 10
        assert program.alerts.stats()["error"] == "it did not answer within 0.05 s"


@pytest.mark.parametrize("scheme", ["http", "https", "json"])
def test_a_redirect_is_a_failure_and_no_secret_is_shown(path, hook, scheme, caplog, cli):
    caplog.set_level(logging.DEBUG)
    hook.status = 302
    with closing(Program(path, f"{scheme}://ann:PASSW0RD@{hook.host}/{TOKEN}")) as program:
        assert not program.ends(failed())
        shown = f"{program.alerts!r} {program.alerts.stats()} {program.alerts.destination}"
    assert {post.path for post in hook.posts} == (set() if scheme == "https" else {f"/{TOKEN}"})
    shown += caplog.text + cli("incidents", "--json", "--db", path) + Path(path).read_text("latin-1")
    assert "undelivered" in shown
    assert [secret for secret in (TOKEN, "PASSW0RD", hook.host) if secret in shown] == []


@pytest.mark.parametrize(
    "given",
    [
        {"url": None},
        {"url": TOKEN},
        {"url": f"http:///{TOKEN}"},
        {"url": f"http://127.0.0.1:{TOKEN}/"},
        {"url": f"http://127.0.0.1/a\n{TOKEN}"},
        {"url": f"nosuch://{TOKEN}"},
        {"url": f"slack://{TOKEN}!"},
        {"secret": TOKEN},
        {"secret": ""},
        {"url": "json://127.0.0.1", "secret": SECRET},
        {"inspector": f"http://ann:{TOKEN}@127.0.0.1"},
        {"rules": ["tool_loop"]},
        {"rules": "tool_loop"},
    ],
)
def test_bad_settings_are_refused_without_being_quoted(given, caplog):
    with pytest.raises((ValueError, TypeError)) as raised:
        AlertSink(**{"url": "http://127.0.0.1/"} | given)
    assert TOKEN not in f"{raised.value} {raised.value.__context__} {caplog.text}"


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(ValueError, match=r"harnesslog\[alerts\]"):
        AlertSink("https://hooks.slack.com/services/T1/B2/c3")


def test_a_pasted_slack_url_gets_slacks_format_with_labels_as_text(path, hook, monkeypatch):
    monkeypatch.setattr("apprise.plugins.slack.NotifySlack.webhook_url", hook.url)
    with closing(Program(path, "https://hooks.slack.com/services/T1/B2/c3")) as program:
        assert program.ends(failed(agent_id=HOSTILE))
    [post] = hook.posts
    [shown] = post.json["attachments"]
    assert post.path == f"/{TOKEN}/T1/B2/c3"
    assert shown["title"].startswith("Error: billing in ＜!channel＞ ＠everyone")  # noqa: RUF001
    assert not set("<>@[]*`\r\n\u2028") & set(shown["title"]) and "://" not in shown["title"]
    assert "Add credit" in shown["text"] and "http://127.0.0.1:7777/ui/incidents/" in shown["text"]


def test_pagerduty_resolves_the_alert_that_it_raised(path, hook, monkeypatch):
    from apprise.plugins.pagerduty import PAGERDUTY_API_LOOKUP

    for region in PAGERDUTY_API_LOOKUP:
        monkeypatch.setitem(PAGERDUTY_API_LOOKUP, region, hook.url)
    with closing(Program(path, "pagerduty://integration@key")) as program:
        assert program.ends(failed()) and program.ends(good())
    raised, resolved = (post.json for post in hook.posts)
    assert (raised["event_action"], resolved["event_action"]) == ("trigger", "resolve")
    assert raised["dedup_key"] == resolved["dedup_key"]


def test_a_label_adds_no_header_or_markup_to_a_mail(path):
    mails = []

    class Smtp(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 ready\r\n")
            for line in self.rfile:
                if line.upper().startswith(b"DATA"):
                    self.wfile.write(b"354 go on\r\n")
                    text = b"".join(iter(self.rfile.readline, b".\r\n"))
                    mails.append(email.message_from_bytes(text, policy=email.policy.default))
                self.wfile.write(b"250 ok\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), Smtp) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"mailto://127.0.0.1:{server.server_address[1]}?from=a@example.com&to=b@example.com"
        with closing(Program(path, url)) as program:
            assert program.ends(failed(agent_id=HOSTILE))
    [mail] = mails
    assert mail["Bcc"] is None and "Bcc: x" in mail["Subject"]
    assert "Add credit" in mail.get_body().get_content().replace("&nbsp;", " ")

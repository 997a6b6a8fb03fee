"""A receiver, and the sending of the notices that it is owed."""

import hashlib
import os
import re
from functools import partial
from typing import NamedTuple

from harnesslog._threads import Latch, in_background
from harnesslog.sinks.alerts.notices import Message, inspector_address
from harnesslog.sinks.alerts.services import AppriseService
from harnesslog.sinks.alerts.webhook import Webhook
from harnesslog.sinks.protocol import SinkError
from harnesslog.store import outbox, times
from harnesslog.store.alert_state import LOCK
from harnesslog.store.database import Database
from harnesslog.store.incidents import get_incident

URL_VARIABLE = "HARNESSLOG_ALERT_URL"
SECRET_VARIABLE = "HARNESSLOG_ALERT_SECRET"
# A sender claims a notice for longer than one attempt can take, so that two senders never send it at once.
ATTEMPT_SECONDS = 20.0
_CLAIM = 30 * times.SECOND
_LONGEST_PAUSE = 300 * times.SECOND
# The webhook URLs of these services accept only the service's own format, and not our JSON.
_PASTED = re.compile(
    r"https://(hooks\.slack(-gov)?\.com/|discord(app)?\.com/api/webhooks/|chat\.googleapis\.com/)", re.IGNORECASE
)


class Backlog(NamedTuple):
    """What a round of sending has left."""

    unsent: int = 0
    next_at: int | None = None
    error: str | None = None  # Why an unsent notice last failed.
    sent: int = 0


class Receiver:
    """Where notices go.

    No error, log line or row holds more of its URL than the scheme, as even the host can be secret.
    """

    def __init__(self, url: str | None = None, secret: str | None = None, inspector: str | None = None) -> None:
        url = os.environ.get(URL_VARIABLE) if url is None else url
        if not (isinstance(url, str) and (match := re.match(r"([A-Za-z][A-Za-z0-9+]{0,19})://", url := url.strip()))):
            raise ValueError(f"give the receiver's URL, such as https://example.com/hook, or set {URL_VARIABLE}")
        scheme = match[1].lower()
        self._inspector = inspector_address(inspector)
        self._channel: Webhook | AppriseService
        self.secrets = [url, secret.strip()] if isinstance(secret, str) else [url]
        if scheme in ("http", "https") and not _PASTED.match(url):
            self._channel = Webhook(url, os.environ.get(SECRET_VARIABLE) or None if secret is None else secret)
        elif secret is not None:
            raise ValueError("only a plain http(s) receiver takes a signing secret")
        else:
            self._channel = AppriseService(url)
        # The digest is slow and short, so that it is of little use for guessing a password in the URL.
        digest = hashlib.pbkdf2_hmac("sha256", url.encode(errors="replace"), b"harnesslog receiver", 10_000, 5)
        self.name = f"{scheme}-{digest.hex()}"

    def send_due(self, database: Database, *, at_once: bool = False) -> Backlog:
        """Tries each notice that is due, once. `at_once` cuts short the pauses after earlier failures."""
        tried, sent = set(), 0
        while True:
            now = times.now()
            unsent = database.read(partial(outbox.unsent, receiver=self.name, now=now))
            ready_at = {each: max(each.claimed_until, each.due_at) for each in unsent if each.is_next}
            due = [
                each
                for each, at in ready_at.items()
                if (each.claimed_until if at_once else at) <= now and (each.incident_id, each.event) not in tried
            ]
            if not due:
                error = next((each.error for each in unsent if each.error), None)
                return Backlog(len(unsent), min(ready_at.values(), default=None), error, sent)
            for notice in due:
                tried.add((notice.incident_id, notice.event))
                sent += self._try(database, notice)

    def _try(self, database: Database, notice: outbox.Unsent) -> bool:
        if not database.write(
            lambda connection: outbox.claim(connection, self.name, notice, times.now() + _CLAIM), LOCK
        ):
            return False
        incident = database.read(partial(get_incident, incident_id=notice.incident_id))
        secret = database.read(outbox.signing_secret)
        error = self._attempt(Message(notice.event, incident, self.name, self._inspector, secret))
        now = times.now()
        if error:
            # The pause is as long as the notice's age, so it doubles with each attempt.
            retry_at = now + min(max(now - notice.created_at, times.SECOND), _LONGEST_PAUSE)
            database.write(lambda connection: outbox.mark_failed(connection, self.name, notice, error, retry_at), LOCK)
        else:
            database.write(lambda connection: outbox.mark_sent(connection, self.name, notice, now), LOCK)
        return not error

    def _attempt(self, message: Message) -> str | None:
        """Sends the message, and returns the reason if that fails.

        The attempt has a thread of its own, since a socket's timeout does not end an answer that trickles in.
        """
        done, errors = Latch(), []

        def send() -> None:
            try:
                self._channel.send(message)
            except BaseException as error:
                errors.append(str(error) if isinstance(error, SinkError) else type(error).__name__)
            done.set()

        in_background("harnesslog-notice", send)
        if not done.wait(ATTEMPT_SECONDS):
            return f"it did not answer within {ATTEMPT_SECONDS:g} s"
        return errors[0] if errors else None

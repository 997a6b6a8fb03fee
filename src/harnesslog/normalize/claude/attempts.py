"""Requests that failed and were made again.

The stream and the transcript both tell of most. For some the only trace is a second `api-request` row with no response
before it, and what the CLI did next shows why the first one failed:

    it capped `max_tokens`          the stream broke, so it asks without streaming. The totals leave that response out.
    another wording succeeded       the same, where `max_tokens` was low enough already
    a fallback was announced        the model refused
    an error ended the turn         the same error
    the same request succeeded      only the turn's result can tell a broken stream from renewed credentials
"""

from harnesslog.normalize import events as e
from harnesslog.normalize.claude.rows import Row
from harnesslog.normalize.claude.run import ClaudeRun
from harnesslog.normalize.claude.session import Session
from harnesslog.record import MAIN_ACTOR


def attempt_id(actor: str, after: str, failures: int) -> str:
    """Both witnesses tell of a retry, and neither names it. Its place since the last response does."""
    return f"{actor}:{after}:{failures}"


def retried(session: Session, run: ClaudeRun, actor: str, key: str, fault: e.Fault, at: float) -> None:
    # Only an HTTP status shows that no half-sent response was lost, which is billed and shown nowhere.
    is_answered = fault.http_status is not None or fault.type in ("authentication", "refusal")
    run.maybe_billed[key] = run.maybe_billed.get(key, True) and not is_answered
    # The CLI repeats a request after a 403 only where it can get a new token from a cloud.
    renews = fault.type == "authentication" and (session.route.renews_credentials or fault.http_status == 403)
    session.out.append(e.AttemptFailed(run.number, at, attempt_id=key, fault=fault, renews=renews, actor_id=actor))


def logged(session: Session, run: ClaudeRun, actor: str, fault: e.Fault, at: float) -> str:
    """A failure that the transcript shows."""
    requests = run.actor(actor).requests
    requests.failures += 1
    requests.open_at = 0
    key = attempt_id(actor, requests.after, requests.failures)
    retried(session, run, actor, key, fault, at)
    return key


def requested(session: Session, run: ClaudeRun, actor: str, row: Row, at: float) -> None:
    requests = run.actor(actor).requests
    if requests.open_at and (first := requests.open_row) and row.base == first.id:
        old, new = first.params, row.params
        same_model = old and new and old.model == new.model
        # The row does not say that the CLI has stopped streaming, but it then caps `max_tokens`.
        if old and new and same_model and (new.max_tokens or 0) < (old.max_tokens or 0):
            logged(session, run, actor, e.Fault("stream_broken"), at)
        else:
            requests.silent.append(logged(session, run, actor, e.Fault("unknown"), at))
            requests.was_reworded |= bool(same_model) and first.requestDigest != row.requestDigest
    requests.open_at, requests.open_row = at, row


def explain(session: Session, run: ClaudeRun, actor: str, fault: e.Fault | None) -> None:
    """Gives the silent failures so far their cause. With no fault, the request has now succeeded."""
    requests = run.actor(actor).requests
    silent, was_reworded, requests.silent, requests.was_reworded = requests.silent, requests.was_reworded, [], False
    if was_reworded and fault is None:
        retried(session, run, actor, silent[-1], e.Fault("stream_broken"), 0)
        return
    if fault is None and actor == MAIN_ACTOR:
        run.unexplained += silent
    # A subagent's transcript logs no failure, so there a silent one may be of any kind.
    if fault and (actor == MAIN_ACTOR or fault.type == "refusal"):
        for key in silent:
            retried(session, run, actor, key, fault, 0)


def judge_by_result(session: Session, run: ClaudeRun, *, has_unmetered_input: bool) -> None:
    """A response that was asked for again without streaming is in the turn's own usage, and not in the totals."""
    silent, run.unexplained = run.unexplained, []
    if has_unmetered_input:
        if silent or not any(run.maybe_billed.values()):
            key = silent[-1] if silent else f"unmetered:{len(run.calls)}"
            retried(session, run, MAIN_ACTOR, key, e.Fault("stream_broken"), 0)
    elif session.route.renews_credentials:
        for key in silent:
            retried(session, run, MAIN_ACTOR, key, e.Fault("authentication"), 0)

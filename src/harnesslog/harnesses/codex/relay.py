"""Chooses which of one client's messages become frames. All of it runs on the SDK's threads."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from harnesslog.harnesses.codex.rollouts import Rollouts
from harnesslog.harnesses.codex.setup import Clues, Config
from harnesslog.harnesses.link import Link
from harnesslog.normalize.codex import requests
from harnesslog.normalize.codex.kinds import QUIET_NOTIFICATIONS

Json = dict[str, Any]

# These requests may start a run, even if only by failing.
STARTERS = requests.OPEN_A_THREAD | requests.START_A_TURN | requests.SPEND_OUTSIDE_TURNS
_ALSO_FOLLOWED = frozenset({requests.REVERT, requests.QUEUE_UPDATE, requests.QUEUE_DELETE})
_HAVE_HELPERS = (requests.REVIEW, requests.GUARDIAN)
_PLAIN = frozenset(
    {"item/started", "item/completed", "thread/tokenUsage/updated", "turn/plan/updated"}
    | {"mcpServer/startupStatus/updated"}
)
_URGENT = frozenset(
    {"error", "warning", "model/rerouted"} | {f"thread/realtime/{news}" for news in ("started", "closed", "error")}
)
# Only these keys of a request are recorded. The others hold `config`, history and the like.
_INSTRUCTION_KEYS = ("baseInstructions", "developerInstructions")
_REQUEST_KEYS = ("threadId", "turnId", "itemId", "input", "objective", "toolOutput", "outputSchema", "target")
_QUEUE_KEYS = ("clientUserMessageId", "queuedSubmissionId")
_RESULT_KEYS = ("userAgent", "reviewThreadId", "responseId", "text", "inputTokens", "outputTokens", "cachedInputTokens")
_SETTING_KEYS = (
    "model",
    "modelProvider",
    "cwd",
    "approvalPolicy",
    "sandbox",
    "sandboxPolicy",
    "effort",
    "reasoningEffort",
)
_HOOK_KEYS = ("id", "sourcePath", "eventName", "status", "entries")
_THREAD_KEYS = ("id", "ephemeral", "model", "cliVersion")
_TURN_KEYS = ("id", "rootTurnId", "status", "error")


class Relay:
    def __init__(self, link: Link, rollouts: Rollouts, overrides: Sequence[Config] = ()) -> None:
        self.link = link
        self.rollouts = rollouts
        self.closing = False
        self.closed = False
        self._overrides = overrides
        self._awaited: dict[str, Config] = {}  # the requests whose responses matter, each with its thread's config
        self._direct_reviews: dict[str, str] = {}  # The thread of each request for a review, by the request's id.
        self._subagents: dict[str, str] = {}  # The root turn of each subagent that is in a turn.

    def sending(self, message: Json) -> None:
        method, params = message.get("method"), message.get("params") or {}
        is_prompt = requests.is_prompt(method, params)
        if method == "turn/interrupt":
            self.link.emit("sent", _request(message))
        elif is_prompt or method in requests.OPEN_A_THREAD or method in _ALSO_FOLLOWED:
            if is_prompt and method != requests.STEER and (thread_id := params.get("threadId")):
                self.rollouts.expect_turn(thread_id)
                if method in _HAVE_HELPERS:
                    self.rollouts.expect_helper(thread_id)
                if method == requests.GUARDIAN:
                    self._direct_reviews[message["id"]] = thread_id
            self._awaited[message["id"]] = params.get("config") or {}
            self.link.emit_prompt(_request(message))

    def not_sent(self, message: Json, error: BaseException) -> None:
        if message.get("id") in self._awaited:
            self._awaited.pop(message["id"], None)
            failure = {"type": type(error).__name__, "message": str(error)}
            self.link.emit("failed", failure, source=str(message["id"]), urgent=True)

    def responded(self, message: Json) -> None:
        request_id = message.get("id", "")
        if (config := self._awaited.pop(request_id, None)) is None:
            return
        if thread_id := self._direct_reviews.pop(request_id, None):
            self.rollouts.pin(thread_id)
        if "error" in message:
            self.link.emit("received", {"id": request_id, "error": message["error"]}, urgent=True)
            return
        result = message.get("result") or {}
        kept = _only(result, (*_SETTING_KEYS, *_RESULT_KEYS)) | _mode(result)
        if home := result.get("codexHome"):
            self.rollouts.home = home
            self.rollouts.is_local &= os.path.isdir(home)
        if thread := result.get("thread"):
            self.rollouts.follow(thread["id"], thread.get("path"), thread.get("forkedFromId"))
            kept["thread"] = _only(thread, _THREAD_KEYS)
            paths = result.get("instructionSources") if thread.get("ephemeral") else None
            self.rollouts.note_clues(
                thread["id"], Clues(result.get("modelProvider"), (*self._overrides, config), paths)
            )
        if turn := result.get("turn"):
            kept["turn"] = _only(turn, _TURN_KEYS)
        if queued := result.get("queuedSubmission"):
            kept["queuedSubmission"] = _only(queued, ("id",))
        self.link.emit("received", {"id": request_id, "result": kept}, urgent="thread" not in kept)

    def notified(self, method: str, params: Any) -> None:
        if isinstance(params, dict):
            self.link.note_activity(params.get("threadId") or "")
        if method == "item/agentMessage/delta":
            self.link.emit_delta({"method": method, "params": params})
        elif method in _PLAIN:
            self.link.emit("received", {"method": method, "params": params})
        elif method in _URGENT:
            self.link.emit("received", {"method": method, "params": params}, urgent=True)
        elif method == "turn/started":  # This is urgent, since a budget has to watch the turn from its start.
            self.link.emit("received", {"method": method, "params": params}, urgent=True)
            self._turn_started(params["threadId"], params["turn"])
        elif method == "turn/completed":
            try:
                self._turn_ended(params["threadId"], params["turn"].get("id"))
                params = {"threadId": params["threadId"], "turn": _only(params["turn"], _TURN_KEYS)}
            finally:
                self.link.emit("received", {"method": method, "params": params}, urgent=True)
        elif method == "item/autoApprovalReview/completed":
            self.rollouts.reviewed(params["threadId"])
            self.link.emit("received", {"method": method, "params": _only(params, ("threadId", "turnId"))})
        elif method == "thread/settings/updated":
            settings = _only(params["threadSettings"], _SETTING_KEYS) | _mode(params["threadSettings"])
            params = {"threadId": params["threadId"], "threadSettings": settings}
            self.link.emit("received", {"method": method, "params": params})
        elif method in ("hook/started", "hook/completed"):
            if params.get("turnId"):
                kept = _only(params, ("threadId", "turnId")) | {"run": _only(params["run"], _HOOK_KEYS)}
                self.link.emit("received", {"method": method, "params": kept})
        elif method == "account/rateLimits/updated":
            if (limits := _only(params["rateLimits"], ("limitId", "primary", "secondary"))).keys() - {"limitId"}:
                self.link.emit("received", {"method": method, "params": {"rateLimits": limits}})
        elif method not in QUIET_NOTIFICATIONS and isinstance(params, dict):
            # The normalizer decides whether an unknown notification matters.
            self.link.emit("received", {"method": method, "params": params})

    def called_back(self, message: Json) -> None:
        """Notes a request for which Codex awaits the program's answer, most often a request for approval."""
        request = _request(message)
        if "threadId" in request["params"]:
            self.link.emit("received", request, urgent=True)
            self.link.serve_callbacks()

    def answering(self, message: Json, answer: object) -> None:
        result = _only(answer, ("decision",)) if isinstance(answer, dict) else {}
        self.link.emit("sent", {"id": message["id"], "result": result}, urgent=True)

    def end(self, error: BaseException | None) -> None:
        if not self.closed:
            self.closed = True
            try:
                self.rollouts.pin_active()
            finally:
                if self.closing:
                    self.link.emit("input_ended")
                if error and (self._awaited or not self.closing):
                    self.link.emit_failure(error)
                self.link.emit("closed", urgent=True)

    def _turn_started(self, thread_id: str, turn: Json) -> None:
        self.rollouts.turn_started(thread_id)
        if turn.get("rootTurnId") not in (None, turn["id"]):
            self._subagents[thread_id] = turn["rootTurnId"]

    def _turn_ended(self, thread_id: str, turn_id: str | None) -> None:
        """Opens the turn's files now, since the caller may remove Codex's folder as soon as it has the ending."""
        self._subagents.pop(thread_id, None)
        for subagent_id, root_id in self._subagents.items():
            if root_id == turn_id:
                self.rollouts.pin(subagent_id)
        if not self.rollouts.turn_ended(thread_id):
            self.link.emit("missing", source=thread_id)


def _only(fields: Mapping[str, Any], keys: tuple[str, ...]) -> Json:
    return {key: fields[key] for key in keys if fields.get(key) is not None}


def _request(message: Json) -> Json:
    method, params = message["method"], message.get("params") or {}
    kept = _only(params, ("threadId", "prompt", "model") if method == requests.SAMPLE else _REQUEST_KEYS + _QUEUE_KEYS)
    if method in requests.OPEN_A_THREAD:
        kept |= _only(params, _INSTRUCTION_KEYS)
    return {"id": message["id"], "method": method, "params": kept}


def _mode(settings: Json) -> Json:
    mode = settings.get("collaborationMode")
    return {"collaborationMode": _only(mode, ("mode",))} if mode else {}

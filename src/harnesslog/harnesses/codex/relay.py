"""Chooses which of one client's messages become frames. All of it runs on the SDK's threads."""

import os
from collections.abc import Mapping
from typing import Any

from harnesslog.harnesses.codex.rollouts import Rollouts
from harnesslog.harnesses.link import Link

Json = dict[str, Any]

# Requests that may start a run, if only by failing.
STARTERS = frozenset(
    {"initialize", "thread/start", "thread/resume", "thread/fork"}
    | {"turn/start", "thread/compact/start", "thread/goal/set"}
)
_PLAIN = frozenset({"item/started", "item/completed", "thread/tokenUsage/updated", "turn/plan/updated"})
_URGENT = frozenset({"error", "warning", "model/rerouted"})
# Only these are kept. The rest is `config`, instructions, history and the like.
_REQUEST_KEYS = ("threadId", "turnId", "input", "objective", "toolOutput", "outputSchema")
_SETTING_KEYS = ("model", "modelProvider", "cwd")
_THREAD_KEYS = ("id", "ephemeral", "model", "cliVersion")
_TURN_KEYS = ("id", "rootTurnId", "status", "error")


class Relay:
    def __init__(self, link: Link, rollouts: Rollouts) -> None:
        self.link = link
        self.rollouts = rollouts
        self.closing = False
        self.closed = False
        self._awaited: set[str] = set()  # the ids of requests whose responses matter
        self._subagents: dict[str, str] = {}  # the root turn of each one that is in a turn

    def sending(self, message: Json) -> None:
        method = message.get("method")
        if method in ("turn/interrupt", "turn/steer"):
            if method == "turn/steer":
                self._awaited.add(message["id"])
            self.link.emit("sent", _request(message))
        elif method in STARTERS and (method != "thread/goal/set" or _activates_goal(message["params"])):
            request = _request(message)
            if method not in ("thread/resume", "thread/fork") and "threadId" in request["params"]:
                self.rollouts.expect_turn(request["params"]["threadId"])
            self._awaited.add(message["id"])
            self.link.emit_prompt(request)

    def not_sent(self, message: Json, error: BaseException) -> None:
        if message.get("id") in self._awaited:
            self._awaited.discard(message["id"])
            failure = {"type": type(error).__name__, "message": str(error)}
            self.link.emit("failed", failure, source=str(message["id"]), urgent=True)

    def responded(self, message: Json) -> None:
        request_id = message.get("id")
        if request_id not in self._awaited:
            return
        self._awaited.discard(request_id)
        if "error" in message:
            self.link.emit("received", {"id": request_id, "error": message["error"]}, urgent=True)
            return
        result = message.get("result") or {}
        kept = _only(result, (*_SETTING_KEYS, "userAgent")) | _mode(result)
        if home := result.get("codexHome"):
            self.rollouts.home = home
            self.rollouts.is_local &= os.path.isdir(home)
        if thread := result.get("thread"):
            self.rollouts.follow(thread["id"], thread.get("path"), thread.get("forkedFromId"))
            kept["thread"] = _only(thread, _THREAD_KEYS)
        if turn := result.get("turn"):
            kept["turn"] = _only(turn, _TURN_KEYS)
        self.link.emit("received", {"id": request_id, "result": kept}, urgent="turn" in kept)

    def notified(self, method: str, params: Any) -> None:
        if method == "item/agentMessage/delta":
            self.link.emit_delta({"method": method, "params": params})
        elif method in _PLAIN:
            self.link.emit("received", {"method": method, "params": params})
        elif method in _URGENT:
            self.link.emit("received", {"method": method, "params": params}, urgent=True)
        elif method == "turn/started":  # a budget watches from here on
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

    def called_back(self, message: Json) -> None:
        """Codex waits for the program's answer, most often to a request for approval."""
        request = _request(message)
        if "threadId" in request["params"]:
            self.link.emit("received", request, urgent=True)
            self.link.serve_callbacks()

    def answering(self, message: Json) -> None:
        self.link.emit("sent", {"id": message["id"]}, urgent=True)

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
        """The caller may remove Codex's folder as soon as it has the ending."""
        self._subagents.pop(thread_id, None)
        for subagent_id, root_id in self._subagents.items():
            if root_id == turn_id:
                self.rollouts.pin(subagent_id)
        if not self.rollouts.turn_ended(thread_id):
            self.link.emit("missing", source=thread_id)


def _only(fields: Mapping[str, Any], keys: tuple[str, ...]) -> Json:
    return {key: fields[key] for key in keys if fields.get(key) is not None}


def _request(message: Json) -> Json:
    return {
        "id": message["id"],
        "method": message["method"],
        "params": _only(message.get("params") or {}, _REQUEST_KEYS),
    }


def _mode(settings: Json) -> Json:
    mode = settings.get("collaborationMode")
    return {"collaborationMode": _only(mode, ("mode",))} if mode else {}


def _activates_goal(params: Json) -> bool:
    return bool(params.get("status", "active" if "objective" in params else None) == "active")

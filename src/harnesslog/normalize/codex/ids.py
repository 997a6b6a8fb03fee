"""Which tool call a report is about. Some providers give every call the same id, such as `call_0`.

Nearly always an id has one call, and that is the answer. Otherwise each kind of report goes to a call that has not had
that kind yet: the one with the same process, or the same work, or of the same round. A round is a model request
with its tools. The wire and the rollout both mark the end of each with a running total, so both can count them.
"""

from typing import Any, Literal

from msgspec import Struct

from harnesslog.normalize.codex.calls import Call, Verdict
from harnesslog.normalize.codex.rewrites import ran_instead
from harnesslog.normalize.codex.runs import CodexRun
from harnesslog.normalize.codex.shapes import Item

# An item's start and end on the wire, its end in the rollout, and the output that the model got back.
Report = Literal["started", "completed", "saved", "output"]


class Tool(Struct, eq=False):
    call_id: str
    id: str  # in the record: Codex's own, with `#2` for its second use in a run
    run: CodexRun[Any]
    call: Call  # as the record has it
    began: float
    round: int
    asked: Call | None = None  # from the model's request
    ran: Call | None = None  # from the item
    item: Item | None = None  # until it has been compared with the request
    reports: set[Report] = set()
    model_call_id: str | None = None
    parent_id: str | None = None
    process_id: str | None = None
    item_verdict: Verdict | None = None
    ended: float = 0
    has_result: bool = False
    is_task: bool = False


class CallIds:
    def __init__(self) -> None:
        self._uses: dict[str, list[Tool]] = {}

    def __contains__(self, call_id: str) -> bool:
        return call_id in self._uses

    def awaits_item(self, call_id: str) -> bool:
        return any(tool.reports.isdisjoint(("completed", "saved")) for tool in self._uses.get(call_id, ()))

    def add(self, call_id: str, run: CodexRun[Any], call: Call, round: int, at: float) -> Tool:
        uses = run.call_ids[call_id] = run.call_ids.get(call_id, 0) + 1
        tool = Tool(call_id, call_id if uses == 1 else f"{call_id}#{uses}", run, call, at, round)
        self._uses.setdefault(call_id, []).append(tool)
        return tool

    def for_request(self, call_id: str, asked: Call, round: int) -> Tool | None:
        """The call that an item has told of before its request was read, if there is one."""
        if call_id not in self._uses or not (free := [tool for tool in self._uses[call_id] if tool.asked is None]):
            return None
        best = max(free, key=lambda tool: (tool.round <= round, _agree(asked, tool.ran, tool.item)))
        return best if best.round <= round or _agree(asked, best.ran, best.item) else None

    def for_item(self, item: Item, ran: Call, report: Report, round: int) -> Tool | None:
        """None for a call that is new."""
        uses = self._uses.get(item.id, [])
        if len(uses) == 1 and report != "started":
            return uses[0]
        free = [tool for tool in uses if report not in tool.reports]
        if not free:
            is_repeated = uses and (report != "started" or _is_under_way(uses[-1], ran, round))
            return uses[-1] if is_repeated else None
        if len(free) == 1 and report != "started":
            return free[0]
        process_id = None if item.process_id is None else str(item.process_id)

        def fit(tool: Tool) -> tuple[bool, bool, bool, bool]:
            is_expected = "started" in tool.reports if report == "completed" else True
            same_work = _agree(tool.asked, ran, item) or tool.ran == ran
            return process_id is not None and tool.process_id == process_id, is_expected, tool.round == round, same_work

        best = max(free, key=fit)
        same_process, _, same_round, same_work = fit(best)
        is_over = "output" in best.reports or (best.round < round and best.call.kind != ran.kind)
        never_ran = is_over and not (same_process or same_round or same_work)
        return None if report == "started" and never_ran else best

    def untangle(self, tool: Tool) -> Tool | None:
        """Trades requests with another call of its round, if that one has its request. Gives the other."""
        for other in self._uses[tool.call_id]:
            is_rival = other is not tool and other.round == tool.round and "saved" not in other.reports
            if is_rival and _agree(other.asked, tool.ran, tool.item) and not _agree(other.asked, other.ran, other.item):
                tool.asked, other.asked = other.asked, tool.asked
                uses = self._uses[tool.call_id]
                mine, theirs = uses.index(tool), uses.index(other)
                uses[mine], uses[theirs] = other, tool
                return other
        return None

    def for_output(self, call_id: str) -> Tool | None:
        """Outputs come in the order of their calls. A cell can give several."""
        uses = self._uses.get(call_id, ())
        if len(uses) == 1 and uses[0].asked:
            return uses[0]
        asked = [tool for tool in uses if tool.asked]
        return next((tool for tool in asked if "output" not in tool.reports), asked[-1] if asked else None)


def _agree(asked: Call | None, ran: Call | None, item: Item | None) -> bool:
    if not (asked and ran and item):
        return False
    is_patch_by_shell = ran.kind == "edit" and "apply_patch" in str(asked.arguments)
    return is_patch_by_shell or (asked.kind == ran.kind and ran_instead(asked, ran, item) is None)


def _is_under_way(tool: Tool, ran: Call, round: int) -> bool:
    """Codex tells of an item's start again after an approval, and `codex exec` with each update."""
    return "completed" not in tool.reports and tool.round == round and tool.ran == ran

"""A recorded run and the live run that replays it. No I/O."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import itemgetter
from os.path import basename, dirname
from typing import Any

from harnesslog.analysis.differences import Difference
from harnesslog.record import MAIN_ACTOR, Run, Task, ToolCall
from harnesslog.testing.cassette.matching import Aspect
from harnesslog.testing.rerun.adapter import Adapter
from harnesslog.testing.rerun.compare import Comparer, has_commits, hooks_of
from harnesslog.testing.rerun.sources import Recorded
from harnesslog.testing.rerun.steps import Step, command_of, label, name_of, seconds, served_id, steps_of
from harnesslog.testing.rerun.varying import Varying
from harnesslog.testing.rerun.watch import Live


class Pair:
    def __init__(self, recorded: Recorded, adapter: Adapter, varying: Varying, comparer: Comparer) -> None:
        self.recorded, self.launch, self.in_teardown = recorded
        self.name = name_of(self.recorded)
        self.adapter = adapter
        self.varying = varying
        self.comparer = comparer
        self.steps = steps_of(self.recorded, adapter.is_nested)
        self.served: dict[Step, float] = {}  # When each step was served, by the replay's clock.
        self.asides: dict[str, int] = defaultdict(int)
        self.live: Live | None = None
        # The fields of the set-up that are known before the live run has them.
        self.foreseen: dict[str, Any] | None = None
        self.is_closed = False  # True once the live run has settled without a difference.
        self._calls: dict[str, ToolCall] = {}  # Maps the id of each recorded call to the live call.
        self.overdue: set[str] = set()  # the calls that have been waited for in vain
        run = self.recorded
        ended = ((seconds(call.ended_at, run), call) for call in run.tools if call.status != "unfinished")
        self._ended = sorted(ended, key=itemgetter(0))
        self._checked: set[str] = set()

    @property
    def knows_its_files(self) -> bool:
        old, new = self.recorded.setup, self.live and self.live.run.setup
        return not old or old.instruction_files is None or bool(new and new.instruction_files is not None)

    def move_to(self, live: Live, temporary: re.Pattern[str], checkout: str | None) -> None:
        """Maps the recorded folders and ids to those of the live run. `checkout` is the project that it works in."""
        old, new = self.recorded, live.run
        for one, two in _folders_around(old.cwd or "", new.cwd or "", temporary, checkout):
            self.varying.move(one, two)
        if self.launch and live.launch:
            # If several labels had the same folder, the first one wins.
            for name, folder in reversed(self.launch.folders.items()):
                base, _, inside = name.partition("/")
                if moved := live.launch.folders.get(base):
                    self.varying.move(folder, f"{moved}/{inside}" if inside else moved)
        self.varying.move(old.cwd, new.cwd)
        self.varying.learn(old.input or "", new.input or "")
        if old.native_session_id and new.native_session_id:
            self.varying.rename({old.native_session_id: new.native_session_id})

    def follow(self, live: Live) -> None:
        """Finds each recorded call in the live run. The model's own calls keep their ids."""
        self.live = live
        by_id = {call.tool_call_id: call for call in live.run.tools}
        self._calls = {
            recorded: by_id[call.tool_call_id] for recorded, call in self._calls.items() if call.tool_call_id in by_id
        }
        taken = {call.tool_call_id for call in self._calls.values()}
        nested: dict[str, deque[ToolCall]] = defaultdict(deque)
        for call in live.run.tools:
            if call.tool_call_id not in taken and self.adapter.is_nested(call):
                nested[self._likeness(call.actor_id, call.name, call.arguments)].append(call)
        for call in self.recorded.tools:
            if not self.adapter.is_nested(call):
                if twin := by_id.get(served_id(call)):
                    self._calls[call.tool_call_id] = twin
            elif any(nested.values()) and call.tool_call_id not in self._calls:
                likeness = self._likeness(*self.varying.now([call.actor_id, call.name, call.arguments]))
                if alike := nested.get(likeness):
                    self._calls[call.tool_call_id] = alike.popleft()
        tasks = {task.tool_call_id: task.task_id for task in live.run.tasks if task.kind != "plan"}
        self.varying.rename(
            {
                task.task_id: tasks[twin.tool_call_id]
                for task in self.recorded.tasks
                if task.kind != "plan" and (twin := self.twin(task.tool_call_id)) and twin.tool_call_id in tasks
            }
        )

    def twin(self, call_id: str | None) -> ToolCall | None:
        return self._calls.get(call_id or "")

    def awaited(self, step: Step) -> list[ToolCall]:
        """Returns the calls that had ended before this step in the recording, but have not yet ended in the replay."""
        due = (call for at, call in self._ended if at < step.at and call.tool_call_id not in self._checked)
        return [
            call
            for call in due
            if not (self._has_ended(call) or call.tool_call_id in self.overdue or call in step.calls)
        ]

    def agrees(self, call: ToolCall, results: Mapping[str, Any]) -> bool:
        """Whether `results`, which the model was sent, has the recorded result of this call."""
        return served_id(call) in results and not self.comparer.text(call.result, results[served_id(call)])

    def runs_behind(self, step: Step) -> bool:
        """Whether other agents or background work have not yet got as far as they had at this step of the recording."""
        assert self.live
        run, open_tasks = self.recorded, {task.task_id for task in self.live.run.tasks if task.state == "running"}
        ended = (task for task in run.tasks if task.ended_at and seconds(task.ended_at, run) < step.at)
        return any(each.at < step.at and each not in self.served for each in self.steps) or any(
            task.kind != "plan" and self.varying.now(task.task_id) in open_tasks for task in ended
        )

    def head_start(self, step: Step, pause: float, warm_up: float) -> float:
        """Returns how much of the recorded `pause` before the step has to be repeated for commands in the background.

        A command that ends gets the whole pause. One that keeps running, such as a server, gets its first `warm_up`
        seconds.
        """
        run, wanted = self.recorded, [0.0]
        work: list[tuple[Task | ToolCall, bool]] = [(call, True) for call in run.tools if call.kind == "code"]
        work += [(task, task.state in ("completed", "failed")) for task in run.tasks if task.kind == "command"]
        for each, ends in work:
            age = step.at - seconds(each.started_at, run)
            if each.actor_id == step.actor and age > 0 and (not each.ended_at or seconds(each.ended_at, run) > step.at):
                wanted.append(pause if ends else pause - max(age - warm_up, 0))
        return max(wanted) if step.calls else 0

    def place(self, call: ToolCall) -> str:
        """Names a call for an error message, as in: Step 2 of the run "Fix it.", Bash `sh lint.sh`,"""
        answers = [step for step in self.steps if step.call]
        ids = [step.call and step.call.model_call_id for step in answers]
        number = f"Step {ids.index(call.model_call_id) + 1}" if call.model_call_id in ids else "A step"
        whose = "" if call.actor_id == MAIN_ACTOR else "a subagent's "
        return f"{number} of {self.name}, {whose}{self.varying.now(label(call))},"

    def broken_commands(self, step: Step) -> Iterator[str]:
        for call in step.calls:
            if call.kind in ("shell", "code") and (folder := self.varying.breaks(command_of(call) or "")):
                yield f"{self.place(call)} was not run: a shell would misread {folder!r}. Use a plainer folder."

    def problems(self, aspects: frozenset[Aspect], is_over: bool) -> Iterator[str]:
        """Yields the differences, the earliest first. Until `is_over`, only those that nothing later can undo."""
        assert self.live
        # Go through the results even if they need not match, since ids are learned from them.
        results = self._results(is_over)
        result = next(results, None) if "results" in aspects else deque(results, 0) or None
        if "setup" in aspects:
            if diff := self.setup_difference(self.live, is_over or result is not None):
                yield f"The set-up of {self.name} differs from the recording's:\n{diff}"
            yield from self._lists("What the harness added to", self._injected, is_over)
        if "results" in aspects:
            hooks = list(self._hooks(is_over))
            yield from ["\n".join([result, *hooks])] if isinstance(result, str) else hooks
        if is_over and "prompt" in aspects:
            yield from self._lists("What the program said during", _later_prompts, is_over)
        if is_over:
            yield from self.missed_steps()
        if is_over and "results" in aspects:
            yield from self._ending()

    def setup_difference(self, live: Live, is_whole: bool) -> str | None:
        run = live.run
        if self.foreseen and run.setup and run.setup.instruction_files is None:
            run = run.model_copy(update={"setup": run.setup.model_copy(update=self.foreseen)})
        found = [self.comparer.setup(self.recorded, run, is_whole)]
        if self.launch and live.launch:
            found.append(self.comparer.options(self.launch.options, live.launch.options))
            found.append(self.comparer.sent(self.launch.sent, live.launch.sent.copy()))
        return "\n".join(filter(None, found)) or None

    def _has_ended(self, call: ToolCall) -> bool:
        twin = self.twin(call.tool_call_id)
        return bool(twin and twin.status != "unfinished")

    def _likeness(self, actor: str, name: str, arguments: Any) -> str:
        return json.dumps([actor, name, self.varying.blanked(arguments)], sort_keys=True)

    def _results(self, is_over: bool) -> Iterator[str]:
        assert self.live
        run = self.recorded
        for _, call in self._ended:
            if call.tool_call_id in self._checked and not is_over:
                continue
            twin = self.twin(call.tool_call_id)
            if twin is None or twin.status == "unfinished":
                if is_over and not self._is_cut_off(call) and not self._is_unserved(call):
                    yield f"{self.place(call)} {'did not finish' if twin else 'did not run'}."
                continue
            if isinstance(call.result, str) and isinstance(twin.result, str):
                self.varying.learn(call.result, twin.result, has_commits(call))
            if not self._is_cut_off(call) and (
                diff := self.comparer.call(call, twin, not self.adapter.is_remote(call))
            ):
                yield f"{self.place(call)} differs from the recording (-):\n{diff}"
            elif diff := self._change_to_files(call, twin):
                yield f"{self.place(call)} made another change than the recorded one (-):\n{diff}"
            else:
                self._checked.add(call.tool_call_id)
        if is_over and run.source == self.live.run.source and run.status == "completed":
            twins = {call.tool_call_id for call in self._calls.values()}
            for call in self.live.run.tools:
                if call.tool_call_id not in twins:
                    yield f"In {self.name}, {self.comparer.masked(label(call))} ran, which the recording does not have."

    def _is_unserved(self, call: ToolCall) -> bool:
        """Whether the call's step was never served. That is reported as a missed step, and not as a missing call."""
        left = {step.call.model_call_id for step in self.steps if step.call and step not in self.served}
        return call.model_call_id in left

    def _is_cut_off(self, call: ToolCall) -> bool:
        """Whether the call was under way at an interruption.

        Its outcome then depends on timing, and is not compared.
        """
        if self.recorded.status not in ("cancelled", "lost"):
            return False
        last = [step.call.model_call_id for step in self.steps if step.call and step.actor == call.actor_id][-1:]
        return call.model_call_id in last

    def _change_to_files(self, call: ToolCall, twin: ToolCall) -> str | None:
        assert self.live
        old, new = (
            [each.diff for each in run.artifacts if each.tool_call_id == made.tool_call_id and each.diff]
            for run, made in ((self.recorded, call), (self.live.run, twin))
        )
        return self.comparer.text("".join(old), "".join(new)) if old and len(old) == len(new) else None

    def _hooks(self, is_over: bool) -> Iterator[str]:
        """Compares what hooks did. For an import only new failures count, since it lacks the answers of callbacks."""
        assert self.live
        if self.recorded.source == "live":
            return self._lists("What hooks did in", hooks_of, is_over)
        return self._lists(
            "What hooks did in", lambda run: (each for each in hooks_of(run) if " failed" in each), False
        )

    def _injected(self, run: Run) -> Iterator[str]:
        """Yields the messages that the harness added, such as the text of a skill or of a slash command."""
        for message in run.messages:
            is_injected = message.role == "system" and not message.model_call_id
            if is_injected and message.content and not self.adapter.chatter.match(message.content):
                yield message.content

    def _lists(self, subject: str, listed: Callable[[Run], Iterable[str]], is_over: bool) -> Iterator[str]:
        assert self.live
        missing, extra = list(listed(self.recorded)), []
        for text in listed(self.live.run):
            same = next((each for each in missing if not self.comparer.text(each, text)), None)
            missing.remove(same) if same is not None else extra.append(text)
        if extra or (missing and is_over):
            diff = self.comparer.text("\n".join(missing if is_over else missing[: len(extra)]), "\n".join(extra))
            yield f"{subject} {self.name} differs from the recording (-):\n{diff}"

    def missed_steps(self) -> Iterator[str]:
        for number, step in enumerate((each for each in self.steps if each.call), 1):
            if step not in self.served and step.call and (step.call.complete or step.calls):
                said = self.varying.now(label(step.calls[0])) if step.calls else "its answer"
                yield f"The program did not get to step {number} of {self.name}, {said}. The run is {self._outcome()}"

        # A compaction at the start of a run is not expected, since it is due to turns that the recording may lack.
        purposes = [call.purpose for call in self.recorded.model_calls]
        if purposes[:1] == ["turn"] and purposes.count("compaction") > self.asides["compaction"]:
            yield f"In {self.name}, the harness did not compact the conversation as it did in the recording."

    def _outcome(self) -> str:
        assert self.live
        run = self.live.run
        return str(self.comparer.masked(f"{run.status}: {run.error.message if run.error else run.stop_reason}"))

    def _ending(self) -> Iterator[str]:
        assert self.live
        old, new = self.recorded, self.live.run
        if "lost" not in (old.status, new.status) and old.status != new.status:
            diff = Difference("status", old.status, self._outcome())
            yield f"The ending of {self.name} differs from the recording (-):\n{diff}"
        states = {task.task_id: task.state for task in new.tasks}
        for task in old.tasks:
            if {task.state, state := states.get(self.varying.now(task.task_id))} == {"completed", "failed"}:
                yield f"In {self.name}, the task `{task.description}` has {state}, and in the recording {task.state}."


def _folders_around(old: str, new: str, temporary: re.Pattern[str], checkout: str | None) -> Iterator[tuple[str, str]]:
    """Yields the pairs of recorded and live folders above the working folder.

    A run may reach all of its checkout, and a temporary project's home and other folders tend to lie beside it.
    """
    while (temporary.match(old) and temporary.match(new)) or (checkout and f"{new}/".startswith(f"{checkout}/")):
        yield old, new
        if basename(old) != basename(new) or old == dirname(old):
            return
        old, new = dirname(old), dirname(new)


def _later_prompts(run: Run) -> list[str]:
    said = (message for message in run.messages if message.role == "user" and message.actor_id == MAIN_ACTOR)
    return [message.content or "" for message in said][1:]

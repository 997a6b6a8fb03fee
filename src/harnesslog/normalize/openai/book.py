"""The `openai` client's open runs, and the tool calls that each still waits for."""

from harnesslog.normalize import events as e
from harnesslog.normalize.base import Output
from harnesslog.normalize.openai.pauses import Pause, Pauses, hands_over
from harnesslog.normalize.openai.run import OpenAIRun
from harnesslog.normalize.openai.wire import Request
from harnesslog.normalize.runbook import RunBook

REMEMBERED_RUNS = 200  # settled ones, as parents for outputs that come late


class OpenAIRuns(RunBook[OpenAIRun]):
    def __init__(self, out: list[Output]) -> None:
        super().__init__(out, "openai", REMEMBERED_RUNS)
        self.pauses = Pauses()  # those of settled runs too
        self.paused: dict[int, Pause] = {}  # of the open runs, oldest first
        self._past: dict[int, list[Pause]] = {}  # by settled run
        self._caller: OpenAIRun | None = None  # of the run that is being begun

    def begin_prompted(self, at: float, request: Request, prompt: str | None, origin: object) -> OpenAIRun:
        """An agent that another calls as a tool is a run of its own, whose parent is the caller's."""
        callers = [pause.run for pause in self.paused.values() if prompt and hands_over(pause, request, prompt, origin)]
        self._caller = callers[0] if len(callers) == 1 else None
        return self.begin(at, prompt, origin)

    def pause(self, pause: Pause) -> None:
        self.pauses.add(pause)
        self.paused[pause.run.number] = pause

    def resume(self, pause: Pause) -> None:
        self.pauses.remove(pause)
        if pause.run.settled:
            self._past[pause.run.number].remove(pause)
        else:
            del self.paused[pause.run.number]

    def end(self, pause: Pause) -> None:
        """Settles a run with the ending of its last response. The calls of that response can still be answered."""
        if self.paused.pop(pause.run.number, None):
            self.pauses.remove(pause)
        self.out.append(pause.ending)
        self.settle(pause.run, pause.ending.at)
        pause.run.origin = None  # it keeps its scopes' runs alive, and whoever carries on brings their own
        if pause.asks:
            self.keep_answerable(pause)

    def keep_answerable(self, pause: Pause) -> None:
        self.pauses.add(pause)
        self._past.setdefault(pause.run.number, []).append(pause)

    def make(self, opened: e.RunOpened, parent: OpenAIRun | None) -> OpenAIRun:
        if self._caller:
            opened.parent, self._caller = self._caller.number, None
        self.out.append(opened)
        return OpenAIRun(number=opened.run, origin=opened.origin, out=self.out)

    def forget(self, run: OpenAIRun) -> None:
        for pause in self._past.pop(run.number, ()):
            self.pauses.remove(pause)

"""The run so far, as a detector of the user's own sees it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from copy import copy, deepcopy
from types import MappingProxyType
from typing import Any, Generic, TypeVar

from harnesslog.normalize import events as e
from harnesslog.normalize.fold import Fold
from harnesslog.normalize.snapshot import part_of, snapshot
from harnesslog.record import (
    Actor,
    Artifact,
    Attempt,
    Hook,
    Message,
    Model,
    ModelCall,
    QuotaWindow,
    Run,
    RunWarning,
    Setup,
    Task,
    ToolCall,
    Usage,
)
from harnesslog.record.findings import Finding
from harnesslog.record.totals import total

P = TypeVar("P", bound=Model)

# Gets each event just after the run has. With `watches`, it gets only events of those types.
Detector = Callable[[Any, "RunView"], Iterable[Finding] | None]


class RunView:
    """What is known of a run, not yet masked. All that it gives is a copy, so no detector can change the record.

    Each kind of part is a mapping by id, in the order in which the parts became known.
    """

    __slots__ = ("_fold", "_owner")

    def __init__(self, fold: Fold, owner: object = None) -> None:
        self._fold = fold
        self._owner = owner

    @property
    def run_id(self) -> str:
        return self._fold.run_id

    @property
    def sdk(self) -> str:
        return self._fold.sdk

    @property
    def agent_id(self) -> str | None:
        return self._fold.header.agent_id

    @property
    def user_id(self) -> str | None:
        return self._fold.header.user_id

    @property
    def session_id(self) -> str | None:
        return self._fold.session_id

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The scope's."""
        return MappingProxyType(deepcopy(self._fold.header.metadata))

    @property
    def input(self) -> str | None:
        return self._fold.input

    @property
    def content(self) -> str | None:
        """The answer, once the turn has ended."""
        return self._fold.ending.content if self._fold.ending else None

    @property
    def status(self) -> str:
        return self._fold.outcome if self._fold.settled else self._fold.phase

    @property
    def usage(self) -> Usage:
        return Usage(**total(call.tokens for call in self._fold.model_calls.values())._asdict())

    @property
    def setup(self) -> Setup | None:
        return deepcopy(self._fold.setup)

    @property
    def quota(self) -> list[QuotaWindow]:
        return list(self._fold.quota.values())

    @property
    def warnings(self) -> Mapping[str, RunWarning]:
        """By type."""
        return MappingProxyType(deepcopy(self._fold.warnings.by_type))

    @property
    def tools(self) -> Mapping[str, ToolCall]:
        return _Parts(self._fold, "tools", ToolCall)

    @property
    def model_calls(self) -> Mapping[str, ModelCall]:
        return _Parts(self._fold, "model_calls", ModelCall)

    @property
    def messages(self) -> Mapping[str, Message]:
        return _Parts(self._fold, "messages", Message)

    @property
    def attempts(self) -> Mapping[str, Attempt]:
        return _Parts(self._fold, "attempts", Attempt)

    @property
    def actors(self) -> Mapping[str, Actor]:
        """Subagents and reviewers."""
        return _Parts(self._fold, "actors", Actor)

    @property
    def tasks(self) -> Mapping[str, Task]:
        return _Parts(self._fold, "tasks", Task)

    @property
    def artifacts(self) -> Mapping[str, Artifact]:
        return _Parts(self._fold, "artifacts", Artifact)

    @property
    def hooks(self) -> Mapping[str, Hook]:
        return _Parts(self._fold, "hooks", Hook)

    @property
    def notes(self) -> dict[str, Any]:
        """For the detector to remember things in, until the run settles. No other sees them."""
        notes: dict[str, Any] = self._fold.notes.setdefault(self._owner, {})
        return notes

    def snapshot(self) -> Run:
        """The whole record. This takes time in proportion to the run, so keep it for `Settled`."""
        return deepcopy(snapshot(self._fold, ended=self._fold.settled))


class _Parts(Mapping[str, P], Generic[P]):
    def __init__(self, fold: Fold, name: str, kind: type[P]) -> None:
        self._fold, self._name, self._kind = fold, name, kind
        self._ids: Collection[str] = getattr(fold, name)

    def __getitem__(self, key: str) -> P:
        if key not in self._ids:
            raise KeyError(key)
        return self._kind.model_validate(deepcopy(part_of(self._fold, self._name, key)))

    def __contains__(self, key: object) -> bool:
        return key in self._ids

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)


class Guest:
    """Runs a user's detector on copies."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self.__name__ = getattr(detector, "__name__", repr(detector))
        self.watches = getattr(detector, "watches", None) or set(e.Event.__subclasses__()) - {e.Silence}

    def __call__(self, event: e.Event, run: Fold) -> Iterable[Finding]:
        # An origin is the runtime's own, and cannot be copied.
        own = copy(event) if isinstance(event, e.RunOpened | e.Continued) else deepcopy(event)
        return self._detector(own, RunView(run, self)) or ()

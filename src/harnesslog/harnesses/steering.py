"""What control offers a harness's steering module, and the handle that it gets in return.

A steering module has `seams(control) -> list[Seam]`. Those patches are applied around the tap's, once a scope asks for
control.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from harnesslog.harnesses.link import Link


class ControlError(Exception):
    """What was asked of control cannot be done."""


class BudgetExceeded(ControlError):
    """A budget is used up, so the run or request was not started."""


class RunActivity(NamedTuple):
    """What a run has under way, in the harness's own ids."""

    session: str | None
    turn: str | None
    # The prompt's own turn. In a background run that carries that work on, it differs from the current turn.
    first_turn: str | None
    agents: Sequence[str]
    tasks: Sequence[str]
    other_run_has_turn: bool  # its own turn is over, and another run of the connection is in one


class Handle(Protocol):
    """Acts on the runs of one connection. Called on the worker, so no method waits for the harness."""

    # If so, the harness consults control before each model request, and control need not watch it.
    has_blocking_hooks: bool

    def stop(self, activity: RunActivity) -> None:
        """Stops the run. This is called again while the run goes on, since the run may have started more work."""

    def send(self, activity: RunActivity, text: str) -> bool:
        """Gives the run a message. Returns False if the message has to wait."""


class Reading(NamedTuple):
    """What a connection has spent since its last reading."""

    tokens: int
    usd: float


class Verdict(NamedTuple):
    stop: bool = False
    messages: Sequence[str] = ()


class Recovery(NamedTuple):
    lost_id: str
    session_id: str
    history: str


class Attempt(Protocol):
    refused: bool  # control itself made the start fail, and has recorded that


class Plan(Protocol):
    """What the caller's scopes ask for."""

    usd: float | None
    recovers: bool
    steers: bool  # the run may have to be stopped, or given a message

    def admit(self, prompt: str | None, session: str | None) -> None:
        """Blocks. Raises `ControlError` if the run may not start."""

    def prompting(self, handle: Handle | None, recovery: Recovery | None, first: bool) -> AbstractContextManager[None]:
        """Surrounds the writing of a prompt. `first` is for the first one since the recovery."""

    def attempting(self, recovers: bool) -> AbstractContextManager[Attempt]:
        """Surrounds the start of a session. With `recovers`, a start that fails for want of it is not recorded."""

    def recovery(self, lost_id: str) -> Recovery | None:
        """Blocks. None if there is no history to go on from."""


class Control(Protocol):
    def applies(self) -> bool:
        """A quick check, which gives False if `plan` would surely ask for nothing."""

    def plan(self) -> Plan | None:
        """Blocks. None if nothing is asked for."""

    def bare_plan(self) -> Plan:
        """Gives a plan that asks for nothing. It only labels the later turns of a recovered session, in any scope."""

    def consult(
        self, link: Link, handle: Handle, agent: str | None, reading: Reading | None, proceeds: bool, listens: bool
    ) -> Verdict:
        """Asks control whether the agent may go on. Blocks, and raises `ControlError` if control does not answer.

        `reading` is None if the totals could not be read. `proceeds` says that the agent is about to do more, and
        `listens` that it can be given messages now.
        """

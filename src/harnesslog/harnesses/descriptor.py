"""All that the rest of harnesslog knows of a harness.

Code is named here and not imported, as `module` or `module:name`, so a harness that is not used costs nothing.
"""

from typing import Literal, NamedTuple


class Command(NamedTuple):
    """What `harnesslog exec` needs to know of a harness."""

    programs: tuple[str, ...]  # what its executable may be called, without a folder, a version or a suffix
    adapter: str  # `module:class`, a `commandline.CommandAdapter`


class Fork(NamedTuple):
    """How `branch` forks a session. The function, plain or async, returns the id of the new session.

    It gets the session, the run's `point` and `keeps` fields, the message, the caller's options, and a function that
    gives the scope for the new session's id.
    """

    function: str  # `module:function`
    point: Literal["native_leaf_id", "native_turn_id"]  # the field of a run that says where it ends
    keeps: Literal["cwd", "model"]  # the field of a run that a native fork would not carry over


class Controls(NamedTuple):
    """What a harness supports of budgets, operators and recovery."""

    seams: str  # a module with `seams(control) -> list[Seam]`
    reports_cost: bool = False  # If it does, a budget may be in dollars.
    interruptible: bool = False  # a run can be stopped or sent a message; otherwise only its next request is refused
    fork: Fork | None = None
    probe: str | None = None  # `module:function`, which makes one small call, or returns False without credentials


class Cassettes(NamedTuple):
    """What `use_cassette` needs to know of a harness."""

    module: str  # has `install(cassette, stack)`, which is called once the SDK has been imported
    key_variable: str | None = None  # its client cannot be made without this, so a replay sets a dummy
    starts_thread: str | None = None  # the JSON-RPC method whose result names a thread that has had no prompt yet
    rerun: str | None = None  # for `run_tools=True`: a module with `install(rerun, stack)` and an `ADAPTER`


class Harness(NamedTuple):
    name: str  # as in `instrument(harnesses=...)`
    sdk: str  # what its normalizers put in `RunOpened`, and so in the `metadata["sdk"]` of its runs
    label: str  # for people
    sdk_module: str  # The SDK is tapped once this module has been imported.
    distribution: str
    tap: str  # a module with `seams(connect) -> list[Seam]`
    normalizer: str  # `module:class`, made with `settle_timeout`
    default: bool = True  # whether `instrument()` records it without being asked to
    history: str | None = None  # `module:class`, a `history.History`
    command: Command | None = None
    control: Controls | None = None
    cassette: Cassettes | None = None
    atif_name: str | None = None  # what Harbor calls the agent, if that is not `sdk`
    home_folder: str | None = None  # its own folder in the user's home
    # Each pattern matches the text before a figure, such as a duration, that its tools' output gives differently each
    # time.
    timings: tuple[str, ...] = ()

"""The test that `harnesslog make-test` writes."""

from collections import defaultdict
from collections.abc import Sequence

from harnesslog.record import Run
from harnesslog.testing.cassette.tape import CassetteError
from harnesslog.testing.rerun.sources import adapter_for

_TEST = '''\
"""Replays a recorded run with real tools. THE RECORDED COMMANDS RUN AGAIN, so read {recording} first."""

{imports}

from harnesslog.testing import use_cassette
{copier}
HERE = Path(__file__).parent
# The prompts of each conversation.
CONVERSATIONS = [
{conversations}
]


{program}


def test_the_run_goes_as_recorded(tmp_path):
{warning}    folder = {folder}
    # Call your own program in place of `agent`. Then leave out `match`, and its set-up is checked too.
    with use_cassette(HERE / {recording!r}, "none", run_tools=True, match=["prompt", "results"]):
        for prompts in CONVERSATIONS:
            agent(folder, prompts)
'''
_GUARDED = """\
    # A guard refused or changed a call, and `agent` has no guard, so here that call would run as the model asked.
    raise AssertionError("Call your own program in place of `agent`, and then delete this line.")
"""


def source_of_test(runs: Sequence[Run], recording: str, project: str | None) -> str:
    """`recording` and `project` are paths from the test's folder. Raises if a run cannot be replayed."""
    adapters = {adapter_for(run)[1] for run in runs}
    if len(adapters) > 1:
        raise CassetteError("The runs are of several harnesses, so make a test of each.")
    conversations: dict[str | None, list[str]] = defaultdict(list)
    for run in runs:
        if run.trigger == "prompt" and run.input:
            conversations[run.native_session_id].append(run.input)
    if not conversations:
        raise CassetteError("The run has no prompt of its own, so take its session.")
    imports, program = adapters.pop().program(runs)
    return _TEST.format(
        recording=recording,
        imports=f"from pathlib import Path\n\n{imports}",
        copier="from harnesslog.testing.scratch import copy_project\n" if project else "",
        warning=_GUARDED if needs_its_guards(runs) else "",
        conversations="\n".join(f"    {prompts!r}," for prompts in conversations.values()),
        program=program,
        folder=f"copy_project(HERE / {project!r}, tmp_path)" if project else "tmp_path",
    )


def needs_its_guards(runs: Sequence[Run]) -> bool:
    calls = (call for run in runs for call in run.tools)
    is_held_back = any(call.status == "denied" or call.requested_arguments is not None for call in calls)
    return is_held_back or any(hook.outcome == "denied" and hook.tool_call_id for run in runs for hook in run.hooks)

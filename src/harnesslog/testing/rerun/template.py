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

HERE = Path(__file__).parent
# The prompts of each conversation.
CONVERSATIONS = [
{conversations}
]


{program}


def test_the_run_goes_as_recorded(tmp_path):
    folder = tmp_path / "project"
    {prepare}
    # Call your own program in place of `agent`. Then leave out `match`, and its set-up is checked too.
    with use_cassette(HERE / {recording!r}, "none", run_tools=True, match=["prompt", "results"]):
        for prompts in CONVERSATIONS:
            agent(folder, prompts)
'''
_COPY = 'shutil.copytree(HERE / {!r}, folder, symlinks=True, ignore=shutil.ignore_patterns(".venv"))'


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
        imports="\n".join([*["import shutil"] * bool(project), "from pathlib import Path", "", imports]),
        conversations="\n".join(f"    {prompts!r}," for prompts in conversations.values()),
        program=program,
        prepare=_COPY.format(project) if project else "folder.mkdir()",
    )

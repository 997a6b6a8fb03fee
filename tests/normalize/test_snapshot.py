from itertools import permutations

from harnesslog.normalize import events as e
from harnesslog.normalize.drafts import Header
from harnesslog.normalize.fold import Fold
from harnesslog.normalize.snapshot import snapshot

AT = 1_800_000_000.0


def test_models_are_listed_as_they_answered_whichever_was_told_first():
    for order in permutations(enumerate(["main", "helper"])):
        fold = Fold(e.RunOpened(0, AT, sdk="toy"), Header(run_id="run", started_at=AT))
        for later, model in order:
            fold.apply(e.Responded(0, AT + later, model_call_id=model, tokens=e.Tokens(5, 1), model=model))
        assert [share.model for share in snapshot(fold).metrics.by_model] == ["main", "helper"]

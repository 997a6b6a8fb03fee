import random

import pytest

from harnesslog.normalize import events as e
from harnesslog.normalize import progress as module
from harnesslog.normalize.drafts import Header
from harnesslog.normalize.fold import Fold
from harnesslog.normalize.progress import Progress
from harnesslog.normalize.snapshot import snapshot
from harnesslog.record import merge_progress

AT = 1_800_000_000.0


def opened():
    return Fold(e.RunOpened(0, AT, sdk="toy"), Header(run_id="run", started_at=AT))


def any_response(chance, number):
    """Times are often equal, unknown or out of order, and any count may be unknown."""
    return e.Responded(
        0,
        chance.choice([0, AT + number // 4, AT + number // 4, AT + chance.randrange(50)]),
        model_call_id=str(number),
        tokens=e.Tokens(*(chance.randrange(1000) if chance.random() > 0.02 else None for _ in range(5))),
        model=chance.choice(["large", "large", "small", None]),
        provider=chance.choice([None, None, "gateway"]),
        actor_id=chance.choice(["main", "main", "main", "scout", None]),
        purpose=chance.choice(["turn"] * 6 + ["compaction", "unattributed"]),
    )


def by_id(run):
    return run.model_copy(update={"model_calls": sorted(run.model_calls, key=lambda call: call.model_call_id)})


@pytest.mark.parametrize("seed", range(10))
def test_the_updates_of_a_long_run_add_up_to_the_run_at_every_step(seed):
    chance, fold = random.Random(seed), opened()
    progress = Progress(fold)
    joined = progress.update()
    for number in range(200):
        fold.apply(any_response(chance, number))
        if chance.random() < 0.03:  # an old call is reported again, perhaps as another actor's
            fold.apply(any_response(chance, chance.randint(0, number)))
        if chance.random() < 0.5:
            joined = merge_progress(joined, progress.update())
            assert by_id(joined) == by_id(snapshot(fold))


def test_an_update_adds_up_few_calls_however_many_the_run_has(monkeypatch):
    added_up, fields_of = [], module.fields_of

    def counting(fold, chosen, calls, ended):
        added_up.append(len(calls))
        return fields_of(fold, chosen, calls, ended)

    monkeypatch.setattr(module, "fields_of", counting)
    progress = Progress(fold := opened())
    for number in range(500):
        fold.apply(e.Responded(0, AT + number, model_call_id=str(number), tokens=e.Tokens(5, 1), model="large"))
        update = progress.update()
    assert (update.metrics.input_tokens, len(update.model_calls)) == (2500, 1)
    assert max(added_up) < 40


def test_an_update_leaves_out_the_actors_that_have_not_changed():
    progress = Progress(fold := opened())
    fold.apply(e.ActorChanged(0, AT, actor_id="scout"))
    assert [actor.actor_id for actor in progress.update().actors] == ["main", "scout"]
    fold.apply(e.Responded(0, AT, model_call_id="1", tokens=e.Tokens(5, 1), actor_id="scout"))
    assert [(actor.actor_id, actor.usage.input_tokens) for actor in progress.update().actors] == [("scout", 5)]
    assert progress.update().actors == []


def test_a_new_series_of_updates_begins_with_the_whole_run():
    fold = opened()
    fold.apply(e.Responded(0, AT, model_call_id="1", tokens=e.Tokens(5, 1)))
    Progress(fold).update()
    assert Progress(fold).update() == snapshot(fold)

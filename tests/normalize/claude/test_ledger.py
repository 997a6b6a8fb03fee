from harnesslog.normalize.claude.ledger import Ledger, Share
from harnesslog.normalize.claude.providers import Route
from harnesslog.normalize.claude.run import Call, ClaudeRun
from harnesslog.normalize.events import Priced, Responded, Tokens


def test_output_that_turns_out_to_be_another_runs_counts_once():
    """The totals come while the transcript still lacks the final count of an earlier run's background agent."""
    earlier, later = (ClaudeRun(number=n, origin=None, prompt="Go.", began_at=n) for n in (1, 2))
    later.used_helpers = True
    call = earlier.calls["a"] = Call(earlier, "a", "agent", "haiku", 3, 2, tokens=Tokens(500, 1))
    ledger = Ledger()
    ledger.unreported.append(call)
    ledger.report(later, {"haiku": Share(Tokens(800, 100), 0.1)}, 4)
    call.tokens, call.final = Tokens(500, 90), True

    remainders = [event for run in (later, earlier) for event in ledger.close(run, Route())]
    assert [(each.run, each.tokens[:2]) for each in remainders if isinstance(each, Responded)] == [(2, (300, 10))]


def test_a_response_whose_row_is_written_after_its_totals_keeps_the_run_its_price():
    run, ledger = ClaudeRun(number=1, origin=None, prompt="Go.", began_at=1), Ledger()
    ledger.report(run, {"haiku": Share(Tokens(500, 10), 0.25)}, 3)
    for name, at, size in (("late", 2, 500), ("next", 4, 300)):
        run.calls[name] = Call(run, name, "agent", "haiku", at, 1, tokens=Tokens(size, 10), final=True)
    ledger.unreported += run.calls.values()
    ledger.report(run, {"haiku": Share(Tokens(300, 10), 0.5)}, 5)

    [price] = ledger.close(run, Route())
    assert (type(price), price.cost) == (Priced, 0.75)

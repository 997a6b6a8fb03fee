from harnesslog.normalize.claude.ledger import Ledger, Share
from harnesslog.normalize.claude.providers import Route
from harnesslog.normalize.claude.run import Call, ClaudeRun
from harnesslog.normalize.events import Responded, Tokens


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

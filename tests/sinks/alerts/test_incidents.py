"""When incidents open, gather and resolve, on both databases."""

from datetime import timedelta

import pytest

from harnesslog.record import Attempt, QuotaWindow
from harnesslog.sinks import FailureRate, LostRuns, Quota, Spend, Warned
from harnesslog.store import InvalidQuery, NotFound, times
from tests.sinks.alerts.support import failed, good, live
from tests.support.runs import make_warning

MINUTE, HOUR, DAY = 60, 3600, 86_400


def test_an_incident_opens_gathers_and_resolves(start, hook, store):
    program = start(inspector="https://runs.example/at/")
    assert program.ends(good()) and hook.news == []
    runs = [failed() for _ in range(4)]
    assert program.ends(runs[0]) and program.ends(*runs) and program.ends(good(agent_id="other"))
    assert hook.news == [("open", "billing", "triage")]
    [data] = hook.data
    assert data["url"] == f"https://runs.example/at/ui/incidents/{data['incident_id']}"
    assert data["runs"] == [{"run_id": runs[0].run_id, "url": f"https://runs.example/at/ui/runs/{runs[0].run_id}"}]
    assert data["action"].startswith("Add credit") and b"PRIVATE" not in hook.posts[0].body

    assert program.ends(good(ago=60)) and len(hook.news) == 1  # It began before the trouble, so it proves nothing.
    assert program.ends(good()) and program.ends(*runs)
    assert [post.json["type"] for post in hook.posts] == ["incident.opened", "incident.resolved"]
    incident = store.incident(data["incident_id"][:6])
    assert (incident.state, incident.resolution, incident.run_count) == ("resolved", "recovered", 4)
    assert incident.run_ids == [run.run_id for run in reversed(runs)]


def test_each_agent_and_cause_has_an_incident_under_its_own_name(start, hook, store):
    rejected = [make_warning("auth_failure")]
    assert start().ends(
        failed("authentication", warnings=rejected),
        failed("authentication"),
        failed("ProcessError", warnings=rejected),
        failed("ProcessError", agent_id="crash"),
        failed("unknown", agent_id=None),
        failed("plan_limit", agent_id="a\0b"),
        good(status="cancelled"),
        good(warnings=[make_warning("tool_loop")], agent_id="loop"),
    )
    assert sorted((each["cause"], each["run_count"]) for each in hook.data) == [
        ("ProcessError", 1),
        ("auth_failure", 3),
        ("error", 1),
        ("rate_limited", 1),
    ]
    first = store.incidents(limit=3)
    rest = store.incidents(cursor=first.next_cursor)
    assert len({each.incident_id for each in (*first.items, *rest.items)}) == 4 and rest.next_cursor is None
    assert [each.cause for each in store.incidents(agent="a\0b", state="open").items] == ["rate_limited"]
    assert store.incidents(state="resolved").items == []
    for wrong in ({"state": "shut"}, {"cursor": "x"}, {"limit": 0}):
        with pytest.raises(InvalidQuery):
            store.incidents(**wrong)
    with pytest.raises(NotFound):
        store.incident("")


def test_an_agent_that_fails_every_other_run_makes_three_notices(start, hook, later):
    program = start()
    for _ in range(8):
        assert program.ends(failed()) and program.ends(good())
        later(5 * MINUTE)
    assert [state for state, *_ in hook.news] == ["open", "resolved", "open"]
    later(11 * MINUTE)
    assert program.ends() and len(hook.news) == 4


def test_silence_is_not_called_a_recovery(start, hook, later):
    program = start()
    program.ends(failed())
    later(6 * DAY)
    assert program.ends() and len(hook.news) == 1
    later(DAY)
    assert program.ends() and hook.data[-1]["resolution"] == "expired"


def test_a_renewed_credential_resolves_what_its_live_run_opened(start, hook):
    program = start()
    assert program.reports(live("a", "auth_failure"), live("b", "auth_failure"))
    renewed = {
        "warnings": [make_warning("auth_failure")],
        "attempts": [Attempt(attempt_id="1", cause="authentication")],
    }
    assert program.ends(good("a", ago=9, **renewed))
    assert hook.news == [("open", "auth_failure", "triage")]
    program.store.write([good("b", ago=9, **renewed)])  # Its process has no AlertSink.
    assert program.ends() and hook.news[1:] == [("resolved", "auth_failure", "triage")]


def test_a_dead_processs_runs_are_noticed_and_ones_own_are_not_lost(start, hook, later):
    dead, survivor = start(), start(LostRuns(2))
    dead.reports(live("a"), live("b"))
    dead.close()
    survivor.reports(live("own", agent_id="sleeper"))
    later(30)
    assert survivor.ends() and survivor.ends()
    assert sorted((each["cause"], each["run_count"]) for each in hook.data) == [("lost", 2), ("lost_runs", 2)]
    dead.store.write([good("a", ago=30), good("b", ago=30)])  # It was only frozen.
    assert survivor.ends() and hook.news[2:] == [("resolved", "lost", "triage")]


def test_history_is_no_news(start, hook, later):
    program = start(FailureRate(0.5, min_runs=1), Spend(0.001))
    program.store.write([failed(ago=2 * HOUR)])
    program.store.progress([live("dead")])
    later(2 * HOUR)
    assert program.ends(failed(source="imported"), failed(ago=2 * DAY)) and program.ends()
    program.alerts.warm_up()
    assert program.ends() and hook.news == []


def test_a_new_receiver_hears_nothing_of_trouble_that_was_over_before_it_came(start, hook, store):
    start().store.write([failed(ago=60), good(ago=30)])
    program = start()
    program.alerts.warm_up()
    assert program.ends() and hook.news == []
    assert [each.state for each in store.incidents().items] == ["resolved"]


def test_a_warning_rule_adds_to_the_errors_for_its_agent(start, hook):
    program = start(Warned("tool_loop", agent="triage"), Warned("auth_failure"), Warned("my_own"))
    loop = [make_warning("tool_loop")]
    program.ends(
        good(warnings=loop, agent_id="other"), failed("authentication", warnings=[make_warning("auth_failure")])
    )
    program.store.write([good(ago=60, warnings=loop)])
    assert program.ends()
    assert hook.news == [("open", "auth_failure", "triage"), ("open", "tool_loop", "triage")]


@pytest.mark.slow
def test_a_failure_rate_needs_enough_runs_and_outlasts_a_dip(start, hook, later):
    def rates():
        return [(each["state"], each["message"]) for each in hook.data if each["cause"] == "failure_rate"]

    program = start(FailureRate(0.5, min_runs=4, agent="triage"))
    assert program.ends(failed(), failed(), good(), good(status="cancelled"), failed(agent_id="x")) and not rates()
    assert program.ends(good()) and rates() == [("open", "2 of 4 runs (50%) failed or were lost in the last 1h.")]
    assert program.ends(good()) and program.ends(failed()) and program.ends(good()) and len(rates()) == 1
    later(16 * MINUTE)
    assert program.ends() and rates()[1][0] == "resolved"


def test_spend_says_what_it_cannot_see(start, hook, later):
    program = start(Spend(5, window=timedelta(days=1)))
    assert program.ends(good(cost=4.0)) and hook.news == []
    assert program.ends(good(sdk="codex")) and hook.news == [("open", "spend_unknown", None)]
    assert program.ends(good(cost=1.5))
    assert hook.data[1]["message"].startswith("Runs spent at least $5.50 in the last 1d. That is a lower bound")
    later(DAY + 1)
    assert program.ends() and sorted(hook.news[2:]) == [
        ("resolved", "spend", None),
        ("resolved", "spend_unknown", None),
    ]


def test_spend_in_tokens_waits_for_the_store_to_have_the_run(start, hook):
    from threading import Timer

    program, runs = start(Spend(5, tokens=4000)), [good(sdk="codex"), good(sdk="codex")]
    program.alerts.write(runs)
    Timer(0.3, program.store.write, [runs]).start()
    assert program.alerts.flush()
    assert [each["message"] for each in hook.data] == ["Runs spent 4,200 tokens in the last 1h."]


def test_a_quota_incident_lasts_until_the_window_resets(start, hook, later):
    def using(share):
        return [QuotaWindow(name="five_hour", used=share, resets_at=times.from_micros(times.now() + times.HOUR))]

    program = start(Quota(0.8))
    assert program.ends(good(quota=using(0.7))) and hook.news == []
    assert program.reports(live("a", quota=using(0.85)))
    assert program.ends(good("a", quota=using(0.9)), good(agent_id="b", quota=using(0.9)))
    later(50 * MINUTE)
    assert program.ends(good()) and hook.news == [("open", "quota", None)]
    later(11 * MINUTE)
    assert program.ends() and hook.news[1:] == [("resolved", "quota", None)]


def test_each_receiver_hears_of_its_own_rules_and_of_what_is_still_open(start, hook, store):
    first, second = start(Warned("stalled")), start(url=hook.url + "2")
    first.ends(failed("network"), good(warnings=[make_warning("stalled")], agent_id="slow"))
    first.ends(good(), failed(agent_id="payer"))
    third = start(url=hook.url + "3")
    for each in (second, third):
        each.alerts.warm_up()
        assert each.ends()
    heard = [(post.path[-1], post.json["data"]["cause"]) for post in hook.posts]
    assert sorted(cause for end, cause in heard if end == "N") == ["billing", "network", "network", "stalled"]
    assert sorted(cause for end, cause in heard if end == "2") == ["billing", "network", "network"]
    assert [cause for end, cause in heard if end == "3"] == ["billing"]
    assert len({post.headers["webhook-id"] for post in hook.posts}) == len(heard)
    assert [rule.description for rule in store.alert_rules()] == ["Any error", "The warning stalled"]

    # A rule that its program has dropped opens nothing, and what it had opened still resolves.
    first.close()
    assert start().ends(good(agent_id="slow"), good(warnings=[make_warning("stalled")], agent_id="new"))
    assert hook.news[len(heard) :] == [("resolved", "stalled", "slow")]


def test_pruning_takes_the_runs_out_of_their_incidents(start, hook, store, later):
    program = start()
    program.ends(failed(user_id="ann"), failed(user_id="ann", agent_id="still"))
    program.ends(good())
    later(4 * DAY)
    program.close()
    store.prune(user="ann")
    [left] = store.incidents().items
    assert (left.agent_id, left.state, store.incident(left.incident_id).run_ids) == ("still", "open", [])


@pytest.mark.parametrize(
    "make",
    [
        lambda: Warned("tool_loops"),
        lambda: Warned(""),
        lambda: Warned("stalled", agent=""),
        lambda: FailureRate(50),
        lambda: FailureRate(0.5, min_runs=0.5),
        lambda: Spend(),
        lambda: Spend(float("nan")),
        lambda: Spend("5"),
        lambda: Spend(5, window="soon"),
        lambda: Spend(5, window=3600),
        lambda: Spend(5, window="999d"),
        lambda: Quota(90),
        lambda: LostRuns(True),
    ],
)
def test_a_bad_rule_is_refused(make):
    with pytest.raises(ValueError):
        make()


def test_equal_rules_are_one_rule():
    assert Spend(5, window="60m").rule_id == Spend(5.0, window=timedelta(hours=1)).rule_id != Spend(6).rule_id

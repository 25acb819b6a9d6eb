"""Sabotages of budgets, usage, caps, schedules and follow-ups."""

from contextlib import suppress

from stepwell.kernel.features.spending import budgets as policy
from stepwell.runtime.drive import counting
from stepwell.runtime.schedules import follow_ups, times
from stepwell.stores.protocol import Rescheduled
from stepwell.stores.sql import budgets, fairness, schedules
from tests.simulator.sabotage.registry import sabotage
from tests.simulator.world import here

_PROMISE_10 = "spend_passes_a_budget_by_at_most_one_call"


@sabotage(policy, "to_reserve", caught_by=_PROMISE_10, theme="many owners", seed=308)
def nothing_is_reserved(to_reserve, quote, largest):
    return policy.Amount()


@sabotage(policy, "if_lost", caught_by=_PROMISE_10, theme="many owners", seed=180)
def call_that_dies_is_free(if_lost, quote, largest):
    return policy.Amount()


@sabotage(budgets, "settle", caught_by="budgets_are_really_met", theme="many owners", seed=4_000_000_075)
def call_is_charged_twice(settle, db, reservation, used):
    settle(db, reservation, used.plus(used))


@sabotage(budgets, "reserve", caught_by="everything_finishes", theme="many owners", seed=2_000_000_075)
def reservation_outlives_its_run(reserve, db, wanted, now, is_alive):
    query = "SELECT 1 FROM reservations WHERE owner = ? AND id != ?"
    return not db.execute(query, (wanted.owner, wanted.id)).fetchone() and reserve(db, wanted, now, is_alive)


@sabotage(counting, "spent_between", caught_by="usage_equals_the_journals", seed=8)
def heir_does_not_count_what_was_left(spent_between, store, thread, after, head):
    return spent_between(store, thread, head, head)


@sabotage(fairness, "is_at_cap", caught_by="concurrency_is_capped", theme="many owners", seed=518)
def claim_ignores_the_cap(is_at_cap, *arguments):
    return False


@sabotage(schedules, "change", caught_by="each_tick_starts_one_run", theme="many owners", seed=1_000_000_390)
def tick_that_lost_the_race_is_sent_too(change, db, wanted):
    with suppress(Rescheduled):
        change(db, wanted)


@sabotage(follow_ups, "digest", caught_by="each_follow_up_comes_once", theme="many owners", seed=1186)
def each_attempt_schedules_a_follow_up(digest, value):
    return here().store.clock.token()


@sabotage(policy, "period", caught_by="spend_is_not_overstated", theme="many owners", seed=318)
def spend_is_kept_past_midnight(period, per, now):
    return 0.0, period(per, now)[1]


@sabotage(fairness, "require_room", caught_by="backlog_is_capped", theme="many owners", seed=308)
def backlog_has_no_cap(require_room, *arguments):
    return None


@sabotage(times, "_zone", caught_by="each_tick_starts_one_run", theme="many owners", seed=318)
def cron_ignores_its_time_zone(zone, name):
    return zone("UTC")

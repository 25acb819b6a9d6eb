"""Budgets, usage and caps. Budgets and caps are judged by the provider's bill, and never by the store."""

import math
from collections import Counter, defaultdict

from tests.simulator.journals import usages_in


def _allowances(evidence, owner, since, until):
    """The tokens of each budget that may have held at some time between these ticks."""
    own = [each for each in evidence.allowances if each.owner == owner and each.at < until]
    sure = [each.at for each in own if each.confirmed_at < since]
    return [each.tokens for each in own if each.confirmed_at > max(sure, default=0)]


def _calls_by_owner(evidence):
    calls = defaultdict(list)
    for call in evidence.bill if evidence.setup.owners else ():
        if call.owner:
            calls[call.owner].append(call)
    return calls.items()


def _is_charged_in_full(evidence, call):
    is_lost = any(since < call.closed_at and call.asked_at < until for since, until in evidence.blackouts)
    return call.used is not None and call.closed_at < math.inf and not is_lost


def _least_charge(evidence, call):
    """A call that was cut off counts for the estimate of its input. A power cut may leave calls uncharged."""
    if any(since < call.began_at and call.asked_at < until for since, until in evidence.blackouts):
        return 0
    if _is_charged_in_full(evidence, call):
        return call.used
    return 0 if call.has_failed else min(call.input_tokens, call.estimate)


def _new_period(evidence):
    """The ticks from just before and after the budgets began anew. They are infinite if that never was."""
    is_renewed = len(evidence.midnight) == 2 and evidence.setup.owners.per
    return evidence.midnight if is_renewed else (math.inf, math.inf)


def _served_by_period(evidence):
    """A call that waited for its reservation at midnight may belong to either period, and is left out."""
    for owner, calls in _calls_by_owner(evidence):
        before, after = _new_period(evidence)
        served = sorted((x for x in calls if x.began_at), key=lambda x: x.began_at)
        yield owner, [x for x in served if x.began_at < before]
        yield owner, [x for x in served if x.asked_at > after]


def _most_spent(evidence, calls, since, until):
    """In the period that holds between these ticks. A call that was cut off may count as the largest.

    Until its thread is let go, a call may yet be recorded, and so be counted in a new period.
    """
    before, after = _new_period(evidence)
    earlier = [x for x in calls if x.asked_at < until and not x.is_refused]
    largest = max((max(x.used or 0, x.estimate + x.said) for x in earlier), default=0)
    spent = 0
    for call in earlier:
        if not _is_charged_in_full(evidence, call):
            spent += largest
        elif since < after or call.closed_at > before or call.thread in evidence.held_at_midnight:
            # A stream rule may end a call in the journal, at an estimate, just before its reply comes.
            spent += max(call.used, call.estimate + call.said if evidence.setup.stream_rules else 0)
    return spent


def spend_passes_a_budget_by_at_most_one_call(evidence):
    for owner, calls in _served_by_period(evidence):
        charges = []
        for call in calls:
            charges.append(_least_charge(evidence, call))
            budget = max(_allowances(evidence, owner, call.asked_at, call.began_at))
            if sum(charges) - max(charges) > budget:
                yield f"{owner} has a budget of {budget} tokens, and was served {charges}"
                break


def spend_is_not_overstated(evidence):
    calls = dict(_calls_by_owner(evidence))
    for owner, told, at in evidence.spends:
        if told > (most := _most_spent(evidence, calls.get(owner, ()), at, at)):
            yield f"{owner} is said to have spent {told} tokens in this period, and has spent at most {most}"


def budgets_are_really_met(evidence):
    """No call is charged twice, or in a later period."""
    for owner, calls in _calls_by_owner(evidence):
        for refused in (call for call in calls if call.is_refused):
            spent = _most_spent(evidence, calls, refused.asked_at, refused.closed_at)
            if spent < (budget := min(_allowances(evidence, owner, refused.asked_at, refused.closed_at))):
                yield f"{owner} was refused a call, having spent at most {spent} of {budget} tokens"
                break


def stopped_runs_can_be_continued(evidence):
    for stopped, successor in evidence.continued.items():
        run = evidence.runs.get(successor)
        if not (run and run.before and run.before.id == stopped and run.records and run.ended):
            yield f"{stopped} was stopped by its budget, and {successor} did not continue it"
        elif run.ended["reason"] == "budget_limit":
            yield f"{successor} was stopped by a budget that had been raised"


def usage_equals_the_journals(evidence):
    tokens, cost = Counter(), Counter()
    for thread, journal in evidence.journals.items():
        for usage in (usage for record in journal.records for usage in usages_in(record)):
            tokens[evidence.owners[thread]] += usage.get("input_tokens", 0) + usage.get("output_tokens", 0)
            cost[evidence.owners[thread]] += usage.get("cost") or 0
    for when, reported in evidence.usage.items():
        for owner in dict.fromkeys([*tokens, *reported]):
            told, due = reported.get(owner, (0, 0)), (tokens[owner], cost[owner])
            if told[0] != due[0] or not math.isclose(told[1], due[1]):
                yield f"{when}, the tokens and cost of {owner} are given as {told}. The journals hold {due}"


def concurrency_is_capped(evidence):
    """A process that has been taken for dead may still be in a call."""
    for owner, calls in _calls_by_owner(evidence):
        cap = evidence.setup.owners.concurrency
        served = [x for x in calls if x.began_at and x.used is not None and x.closed_at < math.inf]
        for call in served if cap else ():
            threads = sorted({x.thread for x in served if x.began_at <= call.began_at < x.closed_at})
            if len(threads) > cap:
                yield f"{owner} has a cap of {cap}, and the model was at work for {threads} at once"
                break


def backlog_is_capped(evidence):
    for owner, is_taken, least, most in evidence.arrivals:
        cap = evidence.setup.owners.backlog
        if is_taken and least >= cap:
            yield f"{owner} has a cap of {cap} on their backlog, and a request was taken on top of {least}"
        if not is_taken and most < cap:
            yield f"{owner} has a cap of {cap} on their backlog, and was refused with at most {most}"

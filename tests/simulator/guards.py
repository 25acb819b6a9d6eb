"""A guard on each subject. It rules on a value when it first sees it, and then never changes its mind."""

import asyncio
import json
import re
from dataclasses import asdict, is_dataclass

from stepwell.guards import Ask, Guard, Refuse, Rewrite, TryAgain
from tests.simulator.evidence import CHECKED, GUARDED, MARK, REWRITTEN_AMOUNT, RULINGS
from tests.simulator.world import Injected, here


def guards():
    checks = {"input": _input, "tool_call": _call, "tool_result": _result, "answer": _answer}
    return [Guard(checks[subject], on=subject, inherit="none") for subject in GUARDED]


async def _rule(subject, key, rewritten):
    """`rewritten` is None if the value has been rewritten already."""
    process = here()
    dice, evidence = process.world.dice, process.world.evidence
    if dice.roll("hook is slow"):
        await asyncio.sleep(dice.seconds(1))
    await process.boundary("crash in a hook")
    if dice.roll("hook raises"):
        evidence.broken_settings += 1
        raise Injected("in a guard")
    if (subject, key) not in evidence.rulings:
        said = dice.first(*(f"guard on {subject}: {ruling}" for ruling in RULINGS))
        evidence.rulings[subject, key] = said.split()[-1] if said else "pass"
    match evidence.rulings[subject, key]:
        case "rewrite" if rewritten is not None:
            return Rewrite(rewritten)
        case "refuse":
            return dice.choice((Refuse, TryAgain))("It will not do.")
        case "ask":
            return Ask("A guard is unsure.")
    return True


async def _rule_on_text(subject, kind, value):
    """It goes by the value's first mark."""
    found = MARK.search(text := json.dumps(value))
    if not (found and f" {kind} " in found[0]):
        return True
    rewritten = None if CHECKED in text else json.loads(text.replace(found[0], found[0] + CHECKED))
    return await _rule(subject, found[0], rewritten)


async def _input(text):
    return await _rule_on_text("input", "message", text)


async def _result(result):
    return await _rule_on_text("tool_result", "receipt", result)


async def _answer(answer):
    return await _rule_on_text("answer", "words", asdict(answer) if is_dataclass(answer) else answer)


async def _call(ctx, arguments):
    if not (here().release.is_ours(ctx.tool, arguments) and re.match(r"op\d", arguments["op"])):
        return True
    rewritten = arguments | {"amount": REWRITTEN_AMOUNT}
    return await _rule("tool_call", arguments["op"], None if rewritten == arguments else rewritten)

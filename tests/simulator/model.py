"""A scripted model that makes up its script as it goes, and writes down every request."""

import asyncio
import json
import re
from contextvars import ContextVar
from unittest.mock import patch

from msgspec.structs import replace

from stepwell import Message
from stepwell.kernel.format.messages import Citation, ProviderBlock, Text, ToolCall
from stepwell.kernel.format.model import Delta, ModelFault, ModelReply, ToolSchema, Usage
from stepwell.models import ModelError
from stepwell.runtime.performers.metering import Refusal
from stepwell.runtime.performers.model import Attempt
from tests.simulator import owners, teams, texts
from tests.simulator.evidence import (
    BUILT_IN_TOOLS,
    FOLLOW_UP_SECONDS,
    FOLLOW_UP_TOOL,
    MARK,
    TEAM_TOOLS,
    ModelCall,
    Prompt,
    text_of,
)
from tests.simulator.world import Injected, here

MAX_TURNS_WITH_CALLS = 14
"""In one seed. A team gets twice as many."""
_MAX_ERRANDS_IN_SUMMARIES = 3
_asking, _line = ContextVar("asking"), ContextVar("line", default=None)
ADVICE = "Is this wise?"
_FINISHES = {"model is truncated": "truncated", "model refuses": "refused", "model pauses": "paused"}


def told_its_run():
    """A request does not name its thread, and after a compaction its text may not either."""
    run = Attempt.run

    async def tell_and_run(attempt, *arguments):
        _asking.set(attempt._binding.action.run_id)
        is_billed = here().world.evidence.setup.owners
        return await (_on_the_bill(run, attempt, arguments) if is_billed else run(attempt, *arguments))

    return patch.object(Attempt, "run", tell_and_run)


async def _on_the_bill(run, attempt, arguments):
    process = here()
    disk, evidence, silences = process.world.disk, process.world.evidence, process.silences
    was_silent, thread = bool(process.outage), disk.thread_of(_asking.get())
    _line.set(
        line := ModelCall(thread, disk.owner_of(thread), attempt._action.input_estimate, evidence.tick())
    )
    evidence.bill.append(line)
    holders = disk.rows("SELECT holder FROM threads WHERE id = ?", thread)
    try:
        result = await run(attempt, *arguments)
    except Refusal:
        line.is_refused, line.closed_at = True, evidence.tick()
        raise
    if holders == [(process.store.holder,)] and silences == process.silences and not was_silent:
        line.closed_at = evidence.tick()
    return result


def model_for(name, setup):
    return (PricedModel if setup.priced else SimulatedModel)(name, setup.native and name == "primary")


class SimulatedModel:
    """It streams before it is slow or fails."""

    def __init__(self, name, is_native):
        self.name, self._is_native = name, is_native

    def supports_output(self, schema):
        return self._is_native

    def supports_provider_tool(self, tool):
        return True

    def accepts(self, file):
        return True

    async def respond(self, request, on_delta):
        if not (line := _line.get()):
            return await self._respond(request, on_delta)
        world = here().world
        line.began_at, line.input_tokens = world.evidence.tick(), texts.tokens(request)
        world.say(f"the model begins a call for {line.owner} in {line.thread}")

        def note(delta):
            line.said += len(getattr(delta, "text", delta))
            on_delta(delta)

        try:
            reply = await self._respond(request, note)
        except Exception:
            line.has_failed = True
            raise
        line.said += 20 + sum(len(text_of(part)) + 50 for part in reply.message.parts)
        if world.dice.roll("provider reports no usage"):
            return replace(reply, usage=None)
        usage = Usage(line.input_tokens, owners.reply_tokens(world.dice, request))
        line.used = usage.total_tokens
        return replace(reply, usage=usage)

    async def _respond(self, request, on_delta):
        process = here()
        world, dice = process.world, process.world.dice
        prompt = _write_down(process, request, self.name)
        if self.name == "fallback":
            dice.count("fallback model is asked")
        if request.purpose == "summary":
            return await _summary(process, prompt)
        if request.purpose == "verdict":
            return await _verdict(process, prompt)
        is_spooled = any("characters long" in result.text for result in prompt.messages[-1].results)
        if is_spooled and prompt.thread in world.people.threads and dice.roll("fork after a spool"):
            world.people.start(world.people.fork, prompt.thread)
        opening = "" if world.evidence.setup.typed else dice.choice(("", "Well. "))
        on_delta(opening)
        if seconds := dice.uniform(0.3, 3) if dice.roll("model is slow") else dice.choice((0, 0.02)):
            await asyncio.sleep(seconds)
        if prompt.thread not in world.people.threads and dice.roll("child dawdles"):
            await asyncio.sleep(3)  # Long enough to hear from its siblings.
        await process.boundary("crash in a model call")
        _maybe_fail(world, prompt)
        parts, finish = _reply(world, prompt)
        for delta in _deltas(dice, parts):
            on_delta(delta)
            if world.evidence.setup.stream_rules and dice.random() < 0.2:
                await asyncio.sleep(0.01)  # So that a rule may fire while it still writes.
                await process.boundary("crash in a model call")
        if request.provider_tools and parts and isinstance(parts[0], str) and dice.roll("provider searches"):
            parts[:1] = _searched(world.evidence, parts[0])
        return ModelReply(Message.assistant(opening, *parts), _usage(dice, prompt), finish)


class PricedModel(SimulatedModel):
    def price(self, usage):
        return usage.total_tokens / owners.TOKENS_A_DOLLAR


def _searched(evidence, words):
    source = f"https://source.example/{evidence.tick()}"
    evidence.cited.update((found[0], source) for found in MARK.finditer(words))
    cited = Text(words, citations=(Citation(url=source, origin="simulated", opaque=1),))
    return [ProviderBlock("web_search", f"It found {source}.", "simulated", 1), cited]


def _deltas(dice, parts):
    """Each part is cut in two anywhere, so also inside a word that a rule looks for."""
    calls = 0
    for part in parts:
        text = part if isinstance(part, str) else part.arguments
        cut = dice.randint(0, min(len(text), 50))
        for piece in filter(None, (text[:cut], text[cut:])):
            yield piece if isinstance(part, str) else Delta(piece, "arguments", calls, part.name)
        calls += not isinstance(part, str)


def _usage(dice, prompt):
    return dice.choice((None, Usage(prompt.tokens, 10)))


def _write_down(process, request, name):
    world, record = process.world, None
    thread = world.disk.thread_of(_asking.get())
    if request.purpose == "turn":
        # A later request may be on its way to the disk already, if this one is about to be cancelled.
        confirmed = process.store.confirmed.get(thread, 0)
        asked = [r for r in world.disk.journal(thread).by_kind["model_requested"] if r["seq"] <= confirmed]
        record = next((r for r in reversed(asked) if r["run"] == _asking.get()), None)
    messages, tokens = list(request.messages), texts.tokens(request)
    releases = len(world.releases) + len(world.evidence.taken_away)
    prompt = Prompt(thread, request, messages, record, releases, name, tokens, len(world.evidence.votes))
    (world.evidence.prompts if request.purpose == "turn" else world.evidence.summaries).append(prompt)
    return prompt


async def _summary(process, prompt):
    world, dice = process.world, process.world.dice
    if dice.roll("cancel in a summary"):
        world.people.start(world.people.cancel)
    elif dice.counts["errand in a summary"] < _MAX_ERRANDS_IN_SUMMARIES and dice.roll("errand in a summary"):
        world.people.start(dice.choice((world.people.send, world.people.send, world.people.fork)))
    await asyncio.sleep(dice.uniform(0.3, 3) if dice.roll("summary is slow") else 0.02)
    await process.boundary("crash in a summary")
    if dice.roll("summary fails"):
        kind = dice.choice(("transient", "stale", "overflow", "fatal"))
        raise ModelError(ModelFault(kind, "The provider failed."))
    text, finish = f"Much was done.{texts.triggers(world)}", "complete"
    if dice.roll("summary is odd"):
        text, finish = dice.choice((("", finish), (text * 400, "truncated"), ("No.", "refused")))
    return ModelReply(Message.assistant(text), _usage(dice, prompt), finish)


async def _verdict(process, prompt):
    world, run_id = process.world, _asking.get()
    await asyncio.sleep(world.dice.seconds(3) if world.dice.roll("verifier is slow") else 0.02)
    await process.boundary("crash in a verifier")
    _maybe_fail(world, prompt)
    if prompt.messages[0].text == ADVICE or world.dice.roll("judge is unclear"):
        return ModelReply(Message.assistant("PASS would be too kind"), _usage(world.dice, prompt))
    passed = teams.judge(world, run_id, re.findall(r"All of (\w+) is done", prompt.messages[0].text)[-1])
    return ModelReply(Message.assistant("PASS" if passed else "FAIL Not yet."), _usage(world.dice, prompt))


def _maybe_fail(world, prompt):
    dice, key, window = world.dice, ("outage", prompt.thread), world.evidence.setup.provider_window
    if (window and prompt.tokens > window) or dice.roll("model overflows"):
        named = dice.choice((None, window or max(prompt.tokens * 9 // 10, 1000)))
        dice.count(f"model fault: overflow, window {'named' if named else 'not named'}")
        raise ModelError(ModelFault("overflow", "It is too long.", context_window=named))
    if dice.roll("model outage"):
        world.habits[key] = [dice.choice(("transient", "stale"))] * dice.randint(3, 9)
    if world.habits.get(key) and not world.is_calm:
        kind = world.habits[key].pop()
    elif dice.roll("model fault"):
        kind = dice.choice(("transient", "transient", "stale", "overflow", "fatal"))
    elif dice.roll("model raises"):
        raise Injected("in the model")
    else:
        return
    dice.count(f"model fault: {kind}")
    longest = 7.0 if prompt.messages[0].text == ADVICE else 70.0  # A hook would time out while it waited.
    raise ModelError(ModelFault(kind, "The provider failed.", dice.choice((None, None, None, 0.2, longest))))


def _reply(world, prompt):
    dice, evidence, thread = world.dice, world.evidence, prompt.thread
    if dice.roll("model says nothing"):
        return [], "complete"
    before = evidence.tick()
    calls = [] if world.is_calm else _calls(world, thread, prompt.request.tools, prompt.messages)
    words = []
    if not calls or dice.theme in ("pressure", "crowded children") or dice.random() < 0.5:
        mark = evidence.mark(thread, "words")
        if evidence.setup.typed and not calls:
            words = [_answer(world, prompt.request, mark)]
        else:
            if prompt.messages[0].text.startswith("Choose the best") and not dice.roll("judge is unclear"):
                mark = f"0\n{mark}"
            words = [texts.padded(dice, mark + texts.triggers(world), "long reply")]
    finish = _FINISHES.get(dice.first(*_FINISHES), "complete")
    whole = " ".join(part if isinstance(part, str) else part.arguments for part in (*words, *calls))
    made_up = [int(x) for x in re.findall(r"(?:op|<[\w-]+ \w+ )(\d+)", whole) if int(x) > before]
    evidence.replies.append((prompt, made_up))
    # What was held back of a truncated reply is dropped unread.
    for number in re.findall(r"op(\d+)", whole) if finish != "truncated" else ():
        if int(number) > before:
            evidence.first_said[f"op{number}"] = whole
    return [*words, *calls], finish


def _answer(world, request, mark):
    dice, answer = world.dice, {"mark": mark, "score": world.dice.randint(1, 9)}
    if dice.roll("answer is invalid"):
        answer = dice.choice(({"mark": mark}, answer | {"score": "high"}, mark))
    else:
        world.evidence.answers.append(answer)
    as_text = request.output_schema or dice.random() < 0.2
    return json.dumps(answer) if as_text else ToolCall("", "final_answer", json.dumps(answer))


def _calls(world, thread, tools, messages):
    dice, circle = world.dice, ("circle", thread)
    if world.habits.get(circle):
        return [world.habits[circle].pop()]
    turns = world.habits["turns"] = world.habits.get("turns", 0) + 1
    is_root = thread in world.people.threads
    is_busy = dice.theme in (("many results", "trees", "workflows") if is_root else ("crowded children",))
    is_busy |= dice.theme in ("siblings", "consent", "standing approvals")
    chance_of_answer = 0.35 if (messages[-1].results and not is_busy) or dice.theme == "milestones" else 0.1
    if (
        turns > MAX_TURNS_WITH_CALLS * (2 if world.evidence.setup.team else 1)
        or dice.random() < chance_of_answer
    ):
        return []
    count = dice.randint(2, 4) if dice.roll("parallel calls") else 1
    call_id = "call_0" if dice.roll("model repeats call ids") else ""
    calls = [ToolCall(call_id, *_call(world, thread, tools, messages)) for _ in range(count)]
    if dice.roll("model goes in circles"):
        op = f"op{world.evidence.tick()}"
        world.habits[op] = "in circles"
        world.habits[circle] = [ToolCall("", "search", json.dumps({"op": op}))] * 6
    return calls


def _call(world, thread, tools, messages):
    dice = world.dice
    earlier = [call for message in messages for call in message.calls if call.name not in BUILT_IN_TOOLS]
    doubted = [r.call_id for message in messages for r in message.results if "unknown" in r.text]
    # Above all, it repeats one that it was told not to.
    if earlier and (doubted or dice.random() < 0.3) and dice.roll("model repeats a call"):
        call = dice.choice([call for call in earlier if call.id in doubted] or earlier)
        return call.name, call.arguments
    lost = [x for x in world.evidence.ledger if x.acted and x.outcome == "raised" and x.thread != thread]
    if dice.theme == "siblings":  # Else the first repeat would come before the news could.
        lost = [x for x in lost if here().store.clock.now() - x.intent["at"] > 2.5]
    if lost and thread not in world.people.threads and dice.roll("model repeats another's call"):
        return lost[-1].tool, json.dumps(lost[-1].arguments)
    built_in = [schema.name for schema in tools if schema.name in BUILT_IN_TOOLS]
    if built_in and dice.roll("model uses a built-in tool"):
        name = dice.choice(built_in + ["remember"] * ("remember" in built_in))
        return name, json.dumps(_built_in_arguments(world, thread, name, messages))
    leading = [x.name for x in tools if x.name in TEAM_TOOLS]
    if dice.theme in ("crowded children", "siblings"):  # So that the turns go to few children.
        leading = [name for name in leading if name == "helper" and thread in world.people.threads]
    if leading and dice.roll("model uses its team"):
        name, arguments = teams.call(world, thread, leading, _text(messages))
        return name, json.dumps(arguments)
    own = [schema for schema in tools if schema.name not in BUILT_IN_TOOLS + TEAM_TOOLS]
    schema = dice.choice(own or [ToolSchema("teleport")])
    op = f"op{world.evidence.tick()}{texts.triggers(world) if dice.random() < 0.3 else ''}"
    arguments = {"op": op, "amount": dice.randint(1, 9)}
    if "memo" in schema.parameters.get("properties", ()):
        arguments["memo"] = "thanks"
    if dice.roll("model gives invalid arguments"):
        arguments["amount"] = "plenty"
    text = json.dumps(arguments)
    name = "teleport" if dice.roll("model calls an unknown tool") else schema.name
    return name, text[:-3] if dice.roll("model breaks its arguments") else text


def _text(messages):
    return " ".join(text_of(part) for message in messages for part in message.parts)


def _built_in_arguments(world, thread, name, messages):
    dice, evidence, seen = world.dice, world.evidence, _text(messages)
    if name == "remember":
        content = f"{evidence.mark(thread, 'fact')} A message about apples."
        return {"name": f"fact{evidence.tick()}", "content": content}
    if name == FOLLOW_UP_TOOL:
        return {"note": f"Look at case {evidence.tick()} again.", "in_minutes": FOLLOW_UP_SECONDS / 60}
    if name == "forget":
        return {"name": dice.choice(re.findall(r"fact\d+", seen) or ["nothing"])}
    if name == "read_stored_text":
        ref = dice.choice(re.findall(r"ref '([\w-]+)'", seen) or ["nothing"])
        return {"ref": ref, **dice.choice(({}, {"offset": 19_990}, {"search": "tally"}))}
    if name == "search_tools":
        return {"query": dice.choice(("pay", "put", "look", "apples"))}
    if name == "final_answer":
        evidence.answers.append(answer := {"mark": evidence.mark(thread, "words"), "score": 0})
        return answer
    return {"turn": 0} if name == "search_this_thread" and dice.random() < 0.5 else {"query": "apples"}

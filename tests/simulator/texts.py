"""What is said in a seed, and how its provider counts it."""

import json

from stepwell import File
from tests.simulator.evidence import SECRET, TRIGGERS
from tests.simulator.world import here

_PROSE = "the apples were counted again and the tally was the same. "
_LARGE_CHARACTERS = 51_000
"""Spooled in any window."""


def padded(dice, text, long, large=None):
    """The mark stays at the start, where a preview or a trim keeps it."""
    if large and dice.roll(large):
        characters = _LARGE_CHARACTERS
    elif dice.roll(long):
        characters = dice.choice((300, 450, 700, 700, 1000, 1400, 3000))
    else:
        return text
    return f"{text} {_PROSE * (characters // len(_PROSE))}"


def secret():
    """A word to redact, at times. A process that lacks the agent stores a first message as it is sent."""
    process = here()
    may_say = process.world.evidence.setup.redacts and process.has_every_agent
    return f" {SECRET}" if may_say and process.world.dice.roll("text has a secret") else ""


def files(world, where, ending=""):
    """A file or none. A file has no mark, so that only its own checker looks for it."""
    if not (world.evidence.setup.files and world.dice.roll(where)):
        return []
    name = f"paper{world.evidence.tick()}.txt"
    content = world.evidence.files[name] = f"Contents of {name}: {_PROSE}{ending}"
    return [File(content.encode(), name=name)]


def triggers(world):
    """Words for the stream rules and the redaction to match, where there are any."""
    if not world.evidence.setup.stream_rules:
        return secret()
    return secret() + "".join(
        f" {word} " for action, word in TRIGGERS.items() if world.dice.roll(f"stream rule: {action}")
    )


def tokens(request):
    """Four characters each."""
    texts = [request.system, *(f"{t.name}{t.description}{json.dumps(t.parameters)}" for t in request.tools)]
    for message in request.messages:
        texts += [part.arguments if hasattr(part, "arguments") else part.text for part in message.parts]
    return sum(map(len, texts)) // 4

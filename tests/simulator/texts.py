"""What is said in a seed, and how its provider counts it."""

import json

from stepwell import File
from tests.simulator.evidence import TRIGGERS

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


def files(world, where):
    """A file or none. A file has no mark, so that only its own checker looks for it."""
    if not (world.evidence.setup.files and world.dice.roll(where)):
        return []
    name = f"paper{world.evidence.tick()}.txt"
    content = world.evidence.files[name] = f"Contents of {name}: {_PROSE}"
    return [File(content.encode(), name=name)]


def triggers(world):
    """Words for the stream rules to match, if there are any rules."""
    if not world.evidence.setup.stream_rules:
        return ""
    return "".join(
        f" {word} " for action, word in TRIGGERS.items() if world.dice.roll(f"stream rule: {action}")
    )


def tokens(request):
    """Four characters each."""
    texts = [request.system, *(f"{t.name}{t.description}{json.dumps(t.parameters)}" for t in request.tools)]
    for message in request.messages:
        texts += [part.arguments if hasattr(part, "arguments") else part.text for part in message.parts]
    return sum(map(len, texts)) // 4

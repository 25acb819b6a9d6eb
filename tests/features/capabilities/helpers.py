import re
from pathlib import Path

from stepwell import Capability, Context, tool

PAGE = Path(__file__).parents[3] / "docs/guides/capabilities.md"


def example(name):
    """The source of a class in the manual."""
    return re.search(rf"^class {name}\(.*?\n\n\n", PAGE.read_text("utf-8"), re.S | re.M)[0]


def hooks(label="Hooks", /, **members):
    """A capability from functions that take no `self`."""
    made = type(label, (Capability,), {})()
    vars(made).update(members)
    return made


class Spy(Capability):
    def __init__(self, seen, name="spy", inherit="tool_hooks"):
        self.seen, self.name, self.inherit = seen, name, inherit

    def on_input(self, ctx, input):
        self.seen.append((self.name, "input", input))

    async def before_model(self, ctx, request):
        self.seen.append((self.name, "request", request.turn))

    def after_model(self, ctx, reply):
        self.seen.append((self.name, "reply", reply.text))

    async def before_tool(self, ctx, arguments):
        self.seen.append((self.name, "call", ctx.tool))

    async def around_tool(self, ctx, arguments, call):
        self.seen.append((self.name, "around", ctx.tool))
        return await call()

    def after_tool(self, ctx, arguments, result):
        self.seen.append((self.name, "result", result.text))

    async def on_answer(self, ctx, answer):
        self.seen.append((self.name, "answer", answer))


class Notes(Capability):
    @tool(effect="idempotent")
    def note(self, ctx: Context, text: str) -> list:
        self.state(ctx).setdefault("notes", []).append(text)
        return self.state(ctx)["notes"]


def paying(paid, **options):
    @tool(**options)
    def pay(amount: int = 1) -> str:
        paid.append(amount)
        return "paid"

    return pay

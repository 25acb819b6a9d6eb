"""Commands that refuse an option which the parser would drop in silence."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperGroup

_MAY_BE_OVERRIDDEN = ("store", "limit", "as_json", "yes", "file")


class FilteringCommand(TyperCommand):
    """Its options are filters. The parser would keep only the last of one that is repeated."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and option.name not in _MAY_BE_OVERRIDDEN:
                ctx.fail(f"{option.opts[0]} is given {count} times. Give it once.")
        return super().parse_args(ctx, args)


class ListingGroup(TyperGroup):
    """A group that does `list` if it is given no verb. So no option can be lost in front of a verb."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        has_no_verb = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        return super().parse_args(ctx, ["list", *args] if has_no_verb else args)

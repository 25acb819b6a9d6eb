"""A command whose options are filters. The parser would keep only the last of one that is repeated."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand

_MAY_BE_OVERRIDDEN = ("store", "limit", "as_json", "yes")


class FilteringCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and option.name not in _MAY_BE_OVERRIDDEN:
                ctx.fail(f"{option.opts[0]} is given {count} times. Give it once.")
        return super().parse_args(ctx, args)

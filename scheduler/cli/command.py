"""How every command reads its command line."""

from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption


class StrictCommand(TyperCommand):
    """Refuses a second value for an option that takes one. The parser would drop the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and isinstance(option, TyperOption) and _takes_one_value(option):
                raise typer.BadParameter(f"It is given {count} times. Give it once.", ctx, option)
        return super().parse_args(ctx, args)


def _takes_one_value(option: TyperOption) -> bool:
    """A repeated switch loses nothing, unless it has an opposite such as --no-reload."""
    return bool(option.secondary_opts) if option.is_flag else not option.multiple

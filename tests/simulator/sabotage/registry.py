"""How a sabotage is declared."""

from contextlib import contextmanager
from itertools import chain, count
from unittest.mock import patch

from stepwell.kernel import assembly
from tests.simulator.dice import FAMILY, THEMES, Dice

SABOTAGES = {}
_SEARCHED = range(12_000)


def sabotage(owner, name, *, caught_by, theme=None, seed=None):
    """The function takes the place of `owner.name`, and gets the original as its first argument.

    With a `theme`, only its seeds are tried, which finds a rare case sooner. A `seed` is tried first.
    """

    def register(function):
        @contextmanager
        def applied():
            original = getattr(owner, name)
            with patch.object(owner, name, lambda *args, **options: function(original, *args, **options)):
                assembly._combined.cache_clear()  # It holds the hooks of features.
                yield
            assembly._combined.cache_clear()

        SABOTAGES[function.__name__] = applied, caught_by, theme, seed
        return function

    return register


def seeds_to_try(theme, first):
    """A change of timing may spoil the first seed. One of its family will then often serve."""
    themes = [theme] if theme else [None, *(name for name in THEMES if "team" not in THEMES[name])]
    others = (seed for seed in _SEARCHED if Dice(seed).theme in themes)
    if not first:
        return others
    return chain.from_iterable(zip(count(first, FAMILY), others, strict=False))

"""How a sabotage is declared."""

from contextlib import contextmanager
from unittest.mock import patch

from stepwell.kernel import assembly

SABOTAGES = {}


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

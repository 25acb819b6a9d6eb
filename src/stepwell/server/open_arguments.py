"""Shows a policy the arguments of a grant, and tells whether its verdict rests on one that is left open."""

from collections.abc import Collection, ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any

from stepwell.kernel.format.values import Json


class FixedArguments(dict[str, Json]):
    """It holds only what the grant fixes. To read it whole is to read every open argument."""

    def __init__(self, fixed: Mapping[str, Json], names: Collection[str]) -> None:
        super().__init__(fixed)
        self._open = set(names) - set(fixed)
        self.missed: set[str] = set()
        """The open arguments that the policy has looked for."""

    def _note(self, name: object) -> None:
        self.missed |= self._open & {name}

    def __getitem__(self, name: str) -> Json:
        self._note(name)
        return super().__getitem__(name)

    def __contains__(self, name: object) -> bool:
        self._note(name)
        return super().__contains__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self._note(name)
        return super().get(name, default)

    def __iter__(self) -> Iterator[str]:
        self.missed |= self._open
        return super().__iter__()

    # These views read through `__iter__`, and those of a dict do not.

    def keys(self) -> Any:
        return KeysView(self)

    def values(self) -> Any:
        return ValuesView(self)

    def items(self) -> Any:
        return ItemsView(self)

    def copy(self) -> dict[str, Json]:
        return dict(self.items())

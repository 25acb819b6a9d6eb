"""Where a feature keeps its own state: beside a thread, a run, or the scope of one kernel."""

from collections.abc import Iterable
from typing import Protocol, Self

import msgspec
from msgspec import Struct

from stepwell.kernel.format.codec import SelfEncoding
from stepwell.kernel.format.values import Json


class Slice(Struct):
    """Every field has a default. A slice is made on first use, and a blank one is the same as none."""

    @classmethod
    def of(cls, holder: "Holder") -> Self:
        found = holder.slices.by_kind.get(cls)
        return found or holder.slices.by_kind.setdefault(cls, cls())  # type: ignore[return-value]

    @classmethod
    def peek(cls, holder: "Holder | None") -> Self | None:
        """For code that runs whether or not the feature is in use."""
        return holder.slices.by_kind.get(cls) if holder else None  # type: ignore[return-value]

    @property
    def bulk(self) -> int:
        """How many large things it holds, which make a snapshot dear."""
        return 0


class Slices(SelfEncoding):
    __slots__ = ("by_kind",)

    def __init__(self, slices: Iterable[Slice] = ()) -> None:
        self.by_kind = {type(each): each for each in slices}

    def to_builtin(self) -> dict[str, Slice]:
        """Class names will do here, since only the release that wrote a snapshot reads it."""
        return {kind.__name__: each for kind, each in self.by_kind.items() if each != kind()}

    @classmethod
    def from_builtin(cls, value: dict[str, Json]) -> "Slices":
        kinds = {kind.__name__: kind for kind in Slice.__subclasses__()}
        if unknown := value.keys() - kinds.keys():
            raise ValueError(f"no feature has the state {min(unknown)}")
        return cls(msgspec.convert(each, kinds[name]) for name, each in value.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Slices) and self.to_builtin() == other.to_builtin()

    def __repr__(self) -> str:
        return f"Slices({list(self.to_builtin().values())})"


class Holder(Protocol):
    slices: Slices

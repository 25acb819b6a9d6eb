"""The state of capabilities, as one hook or one tool call sees it and changes it."""

from collections.abc import Iterator, Mapping, MutableMapping
from copy import deepcopy
from typing import Any

from stepwell.api.values.json_values import to_json
from stepwell.errors import UsageError
from stepwell.kernel.format.results import MAX_STATE_BYTES, StateChange
from stepwell.kernel.format.values import Json, canonical

_UNREAD = object()


class ThreadState(MutableMapping[str, Any]):
    """A value is copied when it is first read, so a large state costs only what is used of it."""

    def __init__(self, stored: Mapping[str, Json], is_read_only: bool) -> None:
        self._stored, self._is_read_only = stored, is_read_only
        self._values: dict[str, Any] = dict.fromkeys(stored, _UNREAD)
        self._removed: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        if self._values[key] is _UNREAD:
            self._values[key] = deepcopy(self._stored[key])
        return self._values[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._require_writable()
        if not isinstance(key, str):
            raise UsageError(f"A key of a capability's state must be text, not {key!r:.80}.")
        self._values[key] = value

    def __delitem__(self, key: str) -> None:
        self._require_writable()
        del self._values[key]
        self._removed.add(key)

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(dict(self))

    def _require_writable(self) -> None:
        if self._is_read_only:
            raise UsageError("Only a hook or a tool can change a capability's state. Here it is read-only.")

    def change(self) -> StateChange:
        """Raises ValueError if the state can no longer be stored."""
        used = to_json({key: value for key, value in self._values.items() if value is not _UNREAD})
        new = {
            key: value
            for key, value in used.items()
            if key not in self._stored
            or key in self._removed
            or canonical(value) != canonical(self._stored[key])
        }
        change = StateChange(new, tuple(key for key in self._stored if key in self._removed))
        if new and (size := len(canonical(change.applied_to(self._stored)))) > MAX_STATE_BYTES:
            raise ValueError(f"it would have {size:,} bytes, and the limit is {MAX_STATE_BYTES:,}")
        return change


class States:
    """`keys` says, by the `id` of each capability in effect, under which key its state is stored."""

    def __init__(
        self,
        stored: Mapping[str, Mapping[str, Json]],
        keys: Mapping[int, str] | None,
        is_read_only: bool = False,
    ) -> None:
        self._stored, self._keys, self._is_read_only = stored, keys, is_read_only
        self._opened: dict[str, ThreadState] = {}

    def of(self, capability: object, name: str) -> ThreadState:
        key = name if self._keys is None else self._keys.get(id(capability))
        if key is None:
            raise UsageError(
                f"{name} has no state here. Put it in the agent's `capabilities`, and use its state in "
                "hooks, tools, rules or instructions."
            )
        if self._keys and list(self._keys.values()).count(key) > 1:
            raise UsageError(f"Two capabilities named {name!r} would share one state. Give each a `name`.")
        if key not in self._opened:
            self._opened[key] = ThreadState(self._stored.get(key, {}), self._is_read_only)
        return self._opened[key]

    def changes(self) -> dict[str, StateChange]:
        """Raises ValueError, which names the capability, if a state can no longer be stored."""
        found = {}
        for key, state in self._opened.items():
            try:
                found[key] = state.change()
            except ValueError as error:
                raise ValueError(f"the state of {key} cannot be stored: {error}") from None
        return {key: change for key, change in found.items() if change.values or change.removed}


NO_STATES = States({}, {})

"""`SettleFiles`, and the transaction of a call.

The workspace's package is imported only by an agent that has one.
"""

from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from stepwell.kernel.actions import SettleFiles
from stepwell.kernel.core.state import State
from stepwell.kernel.features.workspace.state import versions_of
from stepwell.kernel.inputs import Input
from stepwell.runtime.performers.binding import Binding
from stepwell.stores.protocol import Store

if TYPE_CHECKING:
    from stepwell.workspace.transaction import Transaction


def settle(
    binding: Binding, action: SettleFiles, state: State, store: Store
) -> Callable[[], Coroutine[Any, Any, Input]]:
    """An agent with no workspace of its own may still have to merge what its children did to one."""
    from stepwell.workspace import settling, transaction

    settings = binding.workspace or transaction.Settings()
    if folder := settings.working_folders.get(_root(binding, state)):
        settings = replace(settings, source=settings.source_in(folder))
    return partial(settling.settle, store, state.thread, state.nonce, settings, action)


def _root(binding: Binding, state: State) -> str:
    return lineage.root if (lineage := binding.action.terms.lineage) else state.thread


def begin(binding: Binding, state: State, store: Store) -> "Transaction":
    from stepwell.workspace.transaction import Transaction

    return Transaction(store, state.thread, state.nonce, versions_of(state), binding.workspace)

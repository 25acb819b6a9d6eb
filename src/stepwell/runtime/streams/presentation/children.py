"""What a thread's children are called, and which of them are too many to show one by one."""

from collections import Counter

from stepwell.kernel import records as r
from stepwell.runtime.queries.tree import SHOWN_ITEMS


class Children:
    def __init__(self) -> None:
        self.name_by_thread: dict[str, str] = {}
        self.only_counted: set[str] = set()
        self._begun_by_node: Counter[str] = Counter()

    def hides(self, record: object) -> bool:
        """Whether the record is only about children that are counted. Give it every record, in order."""
        match record:
            case r.NodeStarted():
                del self._begun_by_node[record.node]
            case r.ItemFailed():
                return self._is_extra(record.node)
            case r.ChildrenSpawned():
                for child in record.children:
                    is_item = child.index or child.thread.endswith(f"-{child.node}-0")
                    self.name_by_thread[child.thread] = child.target + (f"[{child.index}]" if is_item else "")
                    self.only_counted.discard(child.thread)  # It may be running again.
                    if self._is_extra(child.node):
                        self.only_counted.add(child.thread)
                return record.children[0].thread in self.only_counted
            case r.ChildEnded():
                return record.report.thread in self.only_counted
            case r.ChildAsked() | r.BudgetGranted():
                return record.thread in self.only_counted
        return False

    def _is_extra(self, node: str) -> bool:
        self._begun_by_node[node] += 1
        return self._begun_by_node[node] > SHOWN_ITEMS

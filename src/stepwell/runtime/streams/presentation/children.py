"""What a thread's children are called, and which of them are too many to show one by one."""

from collections import Counter

from stepwell.kernel import records as r
from stepwell.runtime.queries.tree import SHOWN_ITEMS


def step_begun(added: r.UndoStepAdded) -> str:
    is_item = added.step.id.endswith(f"-{added.node}-{added.index}")
    name = f"node {added.node}" + (f"[{added.index}]" if is_item else "")
    return f"finding out whether {name} took effect" if added.settles else f"undoing {name}"


class Children:
    def __init__(self) -> None:
        self.name_by_thread: dict[str, str] = {}
        self.only_counted: set[str] = set()
        self._begun_by_node: Counter[str] = Counter()
        self._counted_step = ""
        """The undo step that is under way, if it is one of too many. Steps run one at a time."""

    def hides(self, record: object) -> bool:
        """Whether the record is only about children that are counted. Give it every record, in order."""
        match record:
            case r.UndoStepAdded():
                is_extra = not record.settles and self._is_extra(f"undo of {record.node}")
                self._counted_step = record.step.id if is_extra else ""
                return is_extra
            case r.UndoStepEnded():
                return bool(self._counted_step) and record.error is None
            case r.NodeStarted():
                del self._begun_by_node[record.node], self._begun_by_node[f"undo of {record.node}"]
                return record.node == self._counted_step
            case r.NodeEnded():
                return record.node == self._counted_step and record.status == "completed"
            case r.ItemFailed():
                return self._is_extra(record.node)
            case r.ChildrenSpawned():
                for child in record.children:
                    is_item = child.index or child.thread.endswith(f"-{child.node}-0")
                    self.name_by_thread[child.thread] = child.target + (f"[{child.index}]" if is_item else "")
                    self.only_counted.discard(child.thread)  # It may be running again.
                    if self._is_extra(child.node) or child.node == self._counted_step:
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

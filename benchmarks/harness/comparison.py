"""Tables and targets that set Stepwell against the best peer and the floor."""

from collections.abc import Iterable, Mapping

from benchmarks.harness.plan import FLOORS, Target, best
from benchmarks.harness.results import Rows, figure, label, median, table


def ranking(rows: Rows, key: str, columns: Mapping[str, str]) -> str:
    """A line for each subject, the quickest by `key` first. `columns` has a heading for each key."""
    bases = {"To the best peer": best(rows, key), "To the floor": best(rows, key, FLOORS.__contains__)}
    bases = {heading: found[0] for heading, found in bases.items() if found}
    lines, notes = [], []
    for subject, samples in sorted(rows.items(), key=lambda row: median(row[1], key)):
        ratios = [median(samples, key) / base for base in bases.values()]
        lines.append([label(subject), *(median(samples, name) for name in columns), *ratios, len(samples)])
        if why := next((sample["unfinished"] for sample in samples if sample.get("unfinished")), None):
            notes.append(f"\n\n{label(subject)} {why}, so it is not counted as the best peer.")
    return table(["Runtime", *columns.values(), *bases, "Samples"], lines) + "".join(notes)


def lead(rows: Rows, key: str, unit: str, name: str, aim: str, times: float) -> list[Target]:
    """The target that the best peer's `key` be at least `times` Stepwell's."""
    if "stepwell" not in rows:
        return []
    ours, peer = median(rows["stepwell"], key), best(rows, key)
    text = f"{figure(ours)} {unit}"
    if peer:
        text += f"; {label(peer[1])} takes {figure(peer[0] / ours)} times that"
    if floor := best(rows, key, FLOORS.__contains__):
        text += f"; {figure(ours / floor[0])} times the floor"
    if any(sample.get("unfinished") for sample in rows["stepwell"]):
        return [Target(name, aim, "did not finish every run", False)]
    return [Target(name, aim, text, peer[0] / ours >= times if peer else None)]


def table_of(targets: Iterable[Target]) -> str:
    lines = ([*target[:3], {True: "yes", False: "**no**", None: ""}[target.is_met]] for target in targets)
    return table(["Workload", "Target", "Measured", "Met"], lines)

"""The Postgres tables. A row of the results is named `CASE / SUBJECT`."""

from collections.abc import Iterator

from benchmarks.harness.plan import Target
from benchmarks.harness.results import Rows, Sample, figure, label, median, medians, table


def _times_langgraph(rows: Rows, case: str) -> float | None:
    peers = [
        median(x, "steps_a_second") for name, x in rows.items() if name.startswith(f"{case} / langgraph")
    ]
    ours = median(rows.get(f"{case} / stepwell", []), "steps_a_second")
    return ours / max(peers) if ours and peers else None


def _step_and_run(short: Sample, long: Sample, key: str) -> tuple[float, float]:
    """What is left of a short run after its steps, at the cost that a long run shows, is the run's own."""
    totals = [sample[key] * sample["steps"] for sample in (short, long)]
    step = (totals[1] - totals[0]) / (long["steps"] - short["steps"])
    return step, totals[0] - step * short["steps"]


def _growth(rows: Rows) -> list[float]:
    few, *_, many = rows.values()
    return [median(many, key) / median(few, key) for key in ("p50_ms", "p95_ms")]


def rate(rows: Rows) -> str:
    columns = {
        "steps_a_second": "Steps a second",
        "cpu_ms": "Workers' CPU, ms a step",
        "server_cpu_ms": "Server's CPU, ms a step",
        "bytes": "Bytes a step",
        "wal_bytes": "WAL bytes a step",
    }
    lines, cases = [], [name.split(" / ")[0] for name in rows]
    for name, samples in sorted(rows.items(), key=lambda row: cases.index(row[0].split(" / ")[0])):
        case, subject = name.split(" / ")
        ratio = _times_langgraph(rows, case) if subject == "stepwell" else None
        first, *rest = (median(samples, key) for key in columns)
        lines.append([case, label(subject), first, ratio, *rest, f"{len(samples)} of {samples[0]['runs']}"])
    first, *rest = columns.values()
    return table(["Load", "Runtime", first, "Times LangGraph's", *rest, "Samples, of runs"], lines)


def traffic(rows: Rows) -> str:
    lines = []
    for name, samples in rows.items():
        case, subject = name.split(" / ")
        cells = [cell for key in ("statements", "round_trips") for cell in _step_and_run(*samples, key)]
        lines.append([case, label(subject), *cells])
    head = ["Statements a step", "Statements a run", "Round trips a step", "Round trips a run"]
    return table(["Load", "Runtime", *head], lines)


def wake(rows: Rows) -> str:
    columns = {"p50_ms": "p50, ms", "p95_ms": "p95, ms", "bytes": "Bytes a thread", "decisions": "Decisions"}
    p50, p95 = map(figure, _growth(rows))
    verdict = f"The larger store takes {p50} times as long at p50 and {p95} times at p95."
    return f"{medians(rows, 'Waiting threads', columns)}\n\n{verdict}"


def targets(results: dict[str, Rows]) -> Iterator[Target]:
    rates = results.get("postgres-rate", {})
    if times := _times_langgraph(rates, "1 worker, 10 steps"):
        yield Target(
            "Short runs on Postgres", "8 times LangGraph's rate", f"{figure(times)} times", times >= 8
        )
    if samples := results.get("postgres-traffic", {}).get("1 worker / stepwell"):
        _, own = _step_and_run(*samples, "statements")
        yield Target("Statements a run, beside its steps", "at most 15", figure(own), own <= 15)
    if rows := results.get("postgres-wake"):
        worst = max(_growth(rows))
        yield Target("A wake in the larger store", "within 2 times", f"{figure(worst)} times", worst <= 2)


TABLES = {"postgres-rate": rate, "postgres-traffic": traffic, "postgres-wake": wake}

"""The Postgres tables. A row of the results is named `CASE / SUBJECT`."""

from benchmarks.harness.results import Rows, figure, label, median, medians, table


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
        peers = [median(x, "steps_a_second") for n, x in rows.items() if n.startswith(f"{case} / langgraph")]
        ratio = median(samples, "steps_a_second") / max(peers) if peers and subject == "stepwell" else None
        first, *rest = (median(samples, key) for key in columns)
        lines.append([case, label(subject), first, ratio, *rest, f"{len(samples)} of {samples[0]['runs']}"])
    first, *rest = columns.values()
    return table(["Load", "Runtime", first, "Times LangGraph's", *rest, "Samples, of runs"], lines)


def traffic(rows: Rows) -> str:
    """What is left of a short run after its steps, at the cost that a long run shows, is the run's own."""
    lines = []
    for name, (short, long) in rows.items():
        case, subject = name.split(" / ")
        cells = []
        for key in ("statements", "round_trips"):
            totals = [sample[key] * sample["steps"] for sample in (short, long)]
            step = (totals[1] - totals[0]) / (long["steps"] - short["steps"])
            cells += [step, totals[0] - step * short["steps"]]
        lines.append([case, label(subject), *cells])
    head = ["Statements a step", "Statements a run", "Round trips a step", "Round trips a run"]
    return table(["Load", "Runtime", *head], lines)


def wake(rows: Rows) -> str:
    columns = {"p50_ms": "p50, ms", "p95_ms": "p95, ms", "bytes": "Bytes a thread", "decisions": "Decisions"}
    few, *_, many = rows.values()
    p50, p95 = (figure(median(many, key) / median(few, key)) for key in ("p50_ms", "p95_ms"))
    verdict = (
        f"The larger store takes {p50} times as long at p50 and {p95} times at p95. The target is within 2."
    )
    return f"{medians(rows, 'Waiting threads', columns)}\n\n{verdict}"


TABLES = {"postgres-rate": rate, "postgres-traffic": traffic, "postgres-wake": wake}

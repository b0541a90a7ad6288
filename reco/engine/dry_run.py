"""What `--dry-run` prints."""

from collections.abc import Sequence

from reco.engine.stages import Run
from reco.progress import answer
from reco.units import format_bytes


def print_projection(
    run: Run,
    counts: dict[str, int],
    ranges: int,
    table_bytes: int,
    busiest: Sequence[tuple[int, str]] = (),
    of: str = "causes",
    working_bytes: int | None = None,
) -> None:
    """`table_bytes` is what range tasks map if it fits; `busiest` are (memberships, id).

    They are users, except in a job that makes lists `of` users. `working_bytes` is what a range
    task holds beside the table, if that is less than other stages' tasks hold.
    """
    workers = run.workers
    figures = {
        "rows": f"{counts['rows_read']:,} ({counts['rows_skipped']:,} skipped, "
        f"{counts['rows_merged']:,} repeats)",
        "users": f"{counts['users']:,}",
        "causes": f"{counts['causes']:,}",
        "work": f"{counts['work']:,} co-memberships",
        "ranges": f"{ranges:,}, on {workers.count:,} worker{'s' * (workers.count > 1)}",
        "memory": _memory(run, table_bytes, working_bytes or run.plan.memory),
        "scratch disk": f"about {format_bytes(_scratch(run, table_bytes))}",
    }
    for name, figure in figures.items():
        answer(f"{name:<13} {figure}")
    if busiest:
        who = "these causes" if of == "users" else "these users (see --max-memberships)"
        answer(f"Most work comes from {who}:")
    for memberships, name in busiest:
        share = memberships**2 / counts["work"]
        answer(f"  {name!r}: {memberships:,} memberships, {share:.1%} of the work")


def _memory(run: Run, table_bytes: int, working: int) -> str:
    workers, largest = run.workers, max(working, run.plan.memory)
    if workers.budget is None:
        return (
            f"{format_bytes(largest)} a task, and {format_bytes(table_bytes)} of tables if they fit"
        )
    fixed = workers.budget - workers.count * workers.memory
    mapped = fixed + max(workers.count * largest, workers.count * working + table_bytes)
    budget = format_bytes(workers.budget)
    if mapped <= workers.budget:
        return f"at most {format_bytes(mapped)} of the {budget} budget"
    return f"all of the {budget} budget; {format_bytes(mapped)} would be faster"


def _scratch(run: Run, table_bytes: int) -> int:
    """The peak so far, or what is left with the joined table beside it."""
    return max(run.peak_scratch, run.scratch_bytes() + table_bytes)

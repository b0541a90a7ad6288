"""What `--dry-run` prints."""

from collections.abc import Sequence

from reco.engine.stages import Run
from reco.progress import answer, record
from reco.units import counted, format_bytes


def print_projection(
    run: Run,
    counts: dict[str, int],
    ranges: int,
    table_bytes: int,
    working_bytes: int,
    busiest: Sequence[str],
    later_scratch: int = 0,
) -> None:
    """Range tasks map `table_bytes` between them if it fits, and each holds `working_bytes` more.

    `busiest` is lines on where most work comes from. Stages that a dry run skips write
    `later_scratch` bytes besides the table.
    """
    figures = {
        "rows": f"{counts['rows_read']:,} ({counts['rows_skipped']:,} skipped, "
        f"{counts['rows_merged']:,} repeats)",
        "users": f"{counts['users']:,}",
        "causes": f"{counts['causes']:,}",
        "work": f"{counts['work']:,} co-memberships",
        "ranges": f"{ranges:,}, on {counted(run.workers.count, 'worker')}",
        "memory": _memory(run, table_bytes, working_bytes),
        "scratch disk": f"about {format_bytes(_scratch(run, table_bytes + later_scratch))}",
    }
    record(counts=counts)
    answer(*(f"{name:<13} {figure}" for name, figure in figures.items()), *busiest)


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

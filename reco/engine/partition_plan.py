"""How finely a run is cut into tasks. It changes speed and never rows."""

import math
from dataclasses import dataclass

from reco.cluster.budget import CATALOGUE, least_total
from reco.cluster.workers import Workers
from reco.errors import InputError
from reco.types import Keys
from reco.units import format_bytes

# Larger tasks only fall out of the cache, until there are so many that their number costs more.
_SMALLEST_CAP, _LARGEST_CAP = 200_000_000, 1_200_000_000
_MANY_TASKS = 64
# Arrays with one value for each item, besides the keys.
_TASK_BYTES_PER_ITEM, _DRIVER_BYTES_PER_ITEM = 48, 64


@dataclass(frozen=True)
class PartitionPlan:
    """Stored with the scratch files, so that a resumed run cuts its tasks in the same places."""

    memory: int
    """Bytes that a task is planned to hold."""
    workers: int
    least_rows: int = 250_000
    """Fewer rows than this are not worth a task of their own."""

    @property
    def range_memory(self) -> int:
        """What a range task holds besides the right matrix. More would only crowd that out."""
        return min(self.memory, _SMALLEST_CAP)

    def count(self, amount: float, *, most: float, least: float, per_worker: int = 1) -> int:
        """Tasks for `amount`: none above `most`, and `per_worker` each if none is under `least`.

        A large cluster gets two each at most. Every task of one stage reads from every task of the
        stage before, and the driver plans each such read, so that cost grows as the square.
        """
        wanted = min(per_worker * self.workers, max(2 * self.workers, _MANY_TASKS))
        count = max(math.ceil(amount / most), min(wanted, int(amount / least)), 1)
        return count if count < self.workers else math.ceil(count / self.workers) * self.workers


def choose_plan(task_memory: int, workers: int, estimated_rows: int) -> PartitionPlan:
    cap = min(max(estimated_rows, _SMALLEST_CAP), _LARGEST_CAP)
    return PartitionPlan(min(task_memory, cap), workers)


def working_bytes(plan: PartitionPlan, catalogue: Keys) -> int:
    """All that a range task holds besides the right matrix."""
    return plan.range_memory + _catalogue_bytes(len(catalogue), catalogue.nbytes)


def _catalogue_bytes(items: int, key_bytes: int) -> int:
    return items * _TASK_BYTES_PER_ITEM + 2 * key_bytes


def refuse_large_catalogue(workers: Workers, items: int, key_bytes: int, rows: int) -> None:
    needed = _catalogue_bytes(items, key_bytes)
    if workers.budget is not None:
        on_driver = items * _DRIVER_BYTES_PER_ITEM + 2 * key_bytes
        needed += max(on_driver - CATALOGUE, 0) // workers.count
    # A task is planned with a quarter to spare.
    least = min(4 * needed, needed + choose_plan(_LARGEST_CAP, 1, rows).memory * 3 // 4)
    workers.make_room(least)
    if least > workers.memory:
        raise InputError(
            f"There are {items:,} distinct ids to compare, and every task holds a list of them. "
            f"To make room, {memory_remedy(workers, least)}."
        )


def memory_remedy(workers: Workers, task_bytes: int) -> str:
    if workers.budget is None:
        return f"give each worker thread {format_bytes(2 * task_bytes)} of memory"
    budget = least_total(workers.count, task_bytes)
    return f"give at least --memory {format_bytes(budget)} with --workers {workers.count}"

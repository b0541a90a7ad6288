"""Dividing a local run's memory budget between its processes and their tasks."""

from dataclasses import dataclass, replace

from reco.cluster.machine import cores, free_memory
from reco.errors import InputError
from reco.units import counted, format_bytes

LEAST_TASK_MEMORY = 200_000_000
CATALOGUE = 150_000_000

# Idle processes, as summed PSS. They are fixed so that the least budget that a refusal names is
# accepted the next time, and so that a notebook's own data is not charged to the job.
DRIVER = 100_000_000
SCHEDULER_AND_SUPERVISOR = 80_000_000
WORKER = 40_000_000

_SHARE_OF_AVAILABLE = 0.75


@dataclass(frozen=True)
class Budget:
    total: int
    workers: int
    cluster: bool
    """Whether it sets room aside for a local cluster. If so, it holds on threads as well."""

    @property
    def task_memory(self) -> int:
        return (self.total - least_total(self.workers, 0, self.cluster)) // self.workers


def least_total(workers: int, task_memory: int, cluster: bool = True) -> int:
    """The smallest `--memory` that gives each of the workers this task memory."""
    processes = SCHEDULER_AND_SUPERVISOR + workers * WORKER if cluster else 0
    return DRIVER + CATALOGUE + processes + workers * task_memory


def divide(memory: int | None, workers: int | None, *, large: bool) -> Budget:
    """Room is set aside for a cluster if `workers` asks for one, or if one fits and could help.

    One worker process is no faster than a thread, but a `large` job takes it all the same: it is
    replaced if it dies.
    """
    total = int(free_memory() * _SHARE_OF_AVAILABLE) if memory is None else memory
    on_cluster = Budget(total, workers or min(cores(), _fitting(total, True)), cluster=True)
    if workers or on_cluster.workers >= (1 if large else 2):
        budget = on_cluster
    else:
        count = max(1, min(cores(), _fitting(total, False)))
        budget = replace(on_cluster, workers=count, cluster=False)
    if budget.workers > (fitting := _fitting(total, budget.cluster)):
        given = "The default budget of" if memory is None else "--memory"
        least = format_bytes(least_total(budget.workers, LEAST_TASK_MEMORY, budget.cluster))
        fewer = f", or use --workers {fitting}" if fitting > 0 else ""
        raise InputError(
            f"{given} {format_bytes(total)} is too small for {counted(budget.workers, 'worker')}. "
            f"Give at least --memory {least}{fewer}."
        )
    return budget


def _fitting(total: int, cluster: bool) -> int:
    """The most workers that get the least task memory each."""
    fixed = least_total(0, 0, cluster)
    return (total - fixed) // (least_total(1, LEAST_TASK_MEMORY, cluster) - fixed)

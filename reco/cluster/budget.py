"""Dividing a local run's memory budget between its processes and their tasks."""

from dataclasses import dataclass

from reco.cluster.capacity import cores, free_memory
from reco.cluster.task_resources import TaskResources
from reco.errors import InputError
from reco.units import format_bytes

LEAST_TASK_MEMORY = 200_000_000
CATALOGUE = 150_000_000

# Idle processes, as summed PSS. They are fixed so that the least budget that a refusal names is
# accepted the next time, and so that a notebook's own data is not charged to the job.
DRIVER = 100_000_000
SCHEDULER_AND_KEEPER = 80_000_000
WORKER = 40_000_000

_SHARE_OF_AVAILABLE = 0.75


@dataclass(frozen=True)
class Budget:
    total: int
    workers: int
    task_memory: int

    def allowance(self, local_folder: str | None) -> TaskResources:
        return TaskResources(self.task_memory, self.workers, local_folder)


def divide(memory: int | None, workers: int | None, *, in_process: bool) -> Budget:
    total = int(free_memory() * _SHARE_OF_AVAILABLE) if memory is None else memory
    fixed = DRIVER + CATALOGUE + (0 if in_process else SCHEDULER_AND_KEEPER)
    idle = 0 if in_process else WORKER
    fitting = (total - fixed) // (idle + LEAST_TASK_MEMORY)
    count = workers or max(1, min(cores(), fitting))
    if count > fitting:
        given = "The default budget of" if memory is None else "--memory"
        least = format_bytes(fixed + count * (idle + LEAST_TASK_MEMORY))
        fewer = f", or use --workers {fitting}" if fitting > 0 else ""
        raise InputError(
            f"{given} {format_bytes(total)} is too small for "
            f"{count:,} worker{'s' if count > 1 else ''}. Give at least --memory {least}{fewer}."
        )
    return Budget(total, count, (total - fixed) // count - idle)

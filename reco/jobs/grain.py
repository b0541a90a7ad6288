"""How finely a run is cut into tasks. It changes speed and never rows."""

import math
from dataclasses import dataclass

# Larger tasks only fall out of the cache, until there are so many that their number costs more.
_SMALLEST_CAP, _LARGEST_CAP = 280_000_000, 1_200_000_000


@dataclass(frozen=True)
class Grain:
    """Stored with the scratch files, so that a resumed run cuts its tasks in the same places."""

    memory: int
    """Bytes that a task is planned to hold."""
    workers: int
    least_rows: int = 250_000
    """Fewer rows than this are not worth a task of their own."""

    def count(self, amount: float, *, most: float, least: float, per_worker: int = 1) -> int:
        """Tasks for `amount`: none above `most`, and `per_worker` each if none is under `least`."""
        count = max(
            math.ceil(amount / most), min(per_worker * self.workers, int(amount / least)), 1
        )
        return count if count < self.workers else math.ceil(count / self.workers) * self.workers


def choose_grain(task_memory: int, workers: int, estimated_rows: int) -> Grain:
    cap = min(max(estimated_rows, _SMALLEST_CAP), _LARGEST_CAP)
    return Grain(min(task_memory, cap), workers)

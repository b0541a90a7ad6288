"""Running one task, the same way on every kind of worker."""

from collections.abc import Callable

from reco.cluster.task_resources import TaskResources, granted
from reco.cluster.workers import R, T
from reco.errors import RunError
from reco.storage.retries import retried


def attempt(function: Callable[[T], R], task: T, allowance: TaskResources) -> R:
    """Tasks write whole files, so one that meets a passing disk error can simply start again."""
    with granted(allowance):
        try:
            return retried(lambda: function(task))
        except MemoryError:
            raise RunError(
                "A worker ran out of memory. Lower --memory to what is really free, or give a "
                "cluster's workers a true memory limit; then run the same command to resume."
            ) from None

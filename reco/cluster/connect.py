"""Choosing where a job's tasks run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from reco.cluster.budget import divide
from reco.cluster.workers import Workers
from reco.settings.execution import Execution

__all__ = ["Workers", "connect"]


@contextmanager
def connect(
    execution: Execution, *, small: bool, shared: Sequence[str], readable: Sequence[str]
) -> Iterator[Workers]:
    """Start or reach the workers, and afterwards close whatever was started.

    A `small` job may run in this process. Every worker must be able to write in the `shared`
    folders and to see the `readable` files.
    """
    if small and execution.workers is None:
        from reco.cluster.threads import Threads

        yield Threads(divide(execution.memory, None, in_process=True))
    else:
        from reco.cluster.local import local_cluster

        with local_cluster(divide(execution.memory, execution.workers, in_process=False)) as local:
            yield local

"""Running a stage on Dask's threaded scheduler, in this process."""

import queue
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import dask.threaded
from dask.typing import Graph

from reco.cluster.task_resources import TaskResources, run_task
from reco.cluster.workers import R, Results, T


def map_on_threads(
    stage: str,
    function: Callable[[T], R],
    tasks: Sequence[T],
    threads: int,
    resources: TaskResources,
) -> Results[R]:
    """Like `Workers.map`. No task starts after a failure, and the earliest failure is raised."""
    waiting = deque(enumerate(tasks))
    finished: queue.SimpleQueue[tuple[int, R] | None] = queue.SimpleQueue()

    def run_next() -> None:
        # Dask picks its own order among independent tasks, so each takes the next in ours.
        try:
            position, task = waiting.popleft()
        except IndexError:
            return
        finished.put((position, run_task(function, task, resources)))

    graph: Graph = {(stage, number): (run_next,) for number in range(len(tasks))}
    # Leaving the pools waits for running tasks, so none writes after a failure is reported.
    with ThreadPoolExecutor(threads) as pool, ThreadPoolExecutor(1) as background:
        # Spelled out, so that the caller's own Dask settings and callbacks play no part.
        scheduling = background.submit(
            dask.threaded.get,
            graph,
            list(graph),
            pool=pool,
            chunksize=1,
            callbacks=[],
            rerun_exceptions_locally=False,
        )
        scheduling.add_done_callback(lambda _: finished.put(None))
        try:
            yield from iter(finished.get, None)
            scheduling.result()
        finally:
            waiting.clear()

"""Running a stage on Dask's threaded scheduler, in this process."""

import queue
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import dask.threaded
from dask.typing import Graph

from reco.cluster.workers import R, Results, T, TaskResources, run_task


def map_on_threads(
    stage: str,
    function: Callable[[T], R],
    tasks: Sequence[T],
    threads: int,
    resources: TaskResources,
) -> Results[R]:
    """Like `Workers.map`. No task starts after a failure, and the earliest failure is raised."""
    finished: queue.SimpleQueue[tuple[int, R] | None] = queue.SimpleQueue()

    def run(position: int) -> None:
        finished.put((position, run_task(function, tasks[position], resources)))

    # Dask starts independent tasks by descending key, so the keys count down.
    graph: Graph = {f"{stage}-{len(tasks) - n:09d}": (run, n) for n in range(len(tasks))}
    # The pool is left first: it then takes no new task, and waits for those that are running.
    with ThreadPoolExecutor(1) as background, ThreadPoolExecutor(threads) as pool:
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
        yield from iter(finished.get, None)
        scheduling.result()

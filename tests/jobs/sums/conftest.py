import itertools
from contextlib import contextmanager

import pytest

from reco.cluster.task_resources import TaskResources
from reco.engine import runner
from reco.engine.partition_plan import PartitionPlan
from reco.jobs.sums import adding, earlier_results
from reco.kernels.summing import Blocks


@pytest.fixture
def folder(tmp_path):
    """A new path at each call, since Hypothesis runs many examples in one test."""
    numbers = itertools.count()
    return lambda: tmp_path / str(next(numbers))


@pytest.fixture
def squeezed():
    """Inside this, a task has a few kilobytes, so that tiny data takes the paths of huge data."""

    @contextmanager
    def squeeze(memory=3000):
        with pytest.MonkeyPatch.context() as patch:
            if memory:
                patch.setattr(
                    runner, "choose_plan", lambda *_: PartitionPlan(memory, 1, least_rows=20)
                )
                patch.setattr(adding, "task_resources", lambda: TaskResources(memory, 1, None))
                patch.setattr(adding, "BLOCKS", Blocks(cells=3, sorted_cells=(4, 4)))
                patch.setattr(earlier_results, "_BATCH_ROWS", 23)
            yield

    return squeeze

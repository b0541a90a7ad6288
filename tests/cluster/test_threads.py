import threading
import time

import pytest

from reco.cluster.budget import Budget
from reco.cluster.threads import Threads
from reco.errors import InputError


@pytest.mark.parametrize("failing", [0, 2, 5], ids=["before Dask has loaded", "later", "last"])
def test_no_task_starts_after_a_failure(failing):
    started = []

    def task(number):
        started.append(number)
        if number == failing:
            raise InputError("refused")

    workers = Threads(Budget(10**9, 1, 10**8), None, None)
    with pytest.raises(InputError, match="refused"):
        list(workers.map("stage", task, range(6), str))
    assert started == list(range(failing + 1))


def test_the_earliest_failure_is_the_one_reported():
    third_started = threading.Event()

    def task(number):
        if number == 0:
            third_started.wait(30)
            raise InputError("earliest")
        if number == 2:
            third_started.set()
            time.sleep(0.5)
            raise ValueError("later")

    with pytest.raises(InputError, match="earliest"):
        list(Threads(Budget(10**9, 2, 10**8), None, None).map("stage", task, range(3), str))

import threading
import time

import pytest

from reco.cluster.threads import map_on_threads
from reco.cluster.workers import TaskResources
from reco.errors import InputError

RESOURCES = TaskResources(10**8, 1, None)


@pytest.mark.parametrize("failing", [0, 2, 5])
def test_no_task_starts_after_a_failure(failing):
    started = []

    def task(number):
        started.append(number)
        if number == failing:
            raise InputError("refused")

    with pytest.raises(InputError, match="refused"):
        list(map_on_threads("stage", task, range(6), 1, RESOURCES))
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
        list(map_on_threads("stage", task, range(3), 2, RESOURCES))

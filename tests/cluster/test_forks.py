import os
import signal
import subprocess
import sys

import psutil
import pytest

from reco.cluster.forks import forks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the command forks only on Linux")

SCRIPT = """
import os, signal, sys, time
from reco.cluster import budget, connect, forks
from reco.config.execution import Execution

DRIVER = os.getpid()

def task(order):
    if order == "die" and os.getpid() != DRIVER:
        os.kill(os.getpid(), signal.SIGKILL)
    if order == "hang":
        print("started", flush=True)
        time.sleep(60)
    return os.getpid() != DRIVER

budget.cores = lambda: 2
forks.own_this_process()
with connect.connect(Execution(), small=True, shared=[], readable=[]) as workers:
    for orders in sys.argv[1:]:
        print(sorted(workers.map("stage", task, orders.split(), str)))
"""


def test_a_program_that_imports_reco_is_never_forked():
    with forks(2) as pool:
        assert pool is None


def test_a_killed_fork_costs_only_its_task():
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, "a b", "die", "c"], text=True)
    assert printed.splitlines() == ["[(0, True), (1, True)]", "[(0, False)]", "[(0, False)]"]


def test_no_fork_outlives_a_killed_command():
    with subprocess.Popen([sys.executable, "-c", SCRIPT, "hang"], stdout=subprocess.PIPE) as driver:
        assert driver.stdout.readline() == b"started\n"
        assert len(psutil.Process(driver.pid).children()) == 2
        os.kill(driver.pid, signal.SIGKILL)
        driver.communicate(timeout=20)  # The pipe closes only when every fork has ended.

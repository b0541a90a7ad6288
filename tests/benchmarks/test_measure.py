import sys

import pytest

from tests.benchmarks.measure import measure

# Two processes hold 100 MB each and both map one more 100 MB, which RSS would count twice.
FAMILY = """
import mmap, os, time
shared = mmap.mmap(-1, 100_000_000)
child = os.fork()
own = b"x" * 100_000_000
shared[:] = own
ready = os.path.join(os.environ["FOLDER"], str(os.getpid()))
open(ready, "w").close()
while len(os.listdir(os.environ["FOLDER"])) < 2:
    time.sleep(0.01)
time.sleep(1)
if child:
    os.wait()
"""


@pytest.mark.slow
def test_memory_is_summed_over_the_tree_with_shared_pages_counted_once(tmp_path, need):
    need(sys.platform == "linux", "only Linux reports PSS")
    command = [sys.executable, "-c", FAMILY]
    usage = measure(command, watch_memory=True, environment={"FOLDER": str(tmp_path)})
    assert 295e6 < usage.peak_bytes < 360e6


def test_the_callers_tuning_is_dropped(monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    check = "import os; assert 'OPENBLAS_CORETYPE' not in os.environ"
    assert measure([sys.executable, "-c", check]).peak_bytes is None


def test_a_failed_command_gives_no_figure():
    with pytest.raises(RuntimeError, match="ended with 1:\nbroken"):
        measure([sys.executable, "-c", "raise SystemExit('broken')"])


def test_the_cpu_time_of_an_orphan_counts(need):
    need(sys.platform == "linux", "only Linux can adopt an orphan")
    orphan = "import os, time\nif not os.fork():\n  while time.process_time() < 0.2: pass"
    assert 0.2 <= measure([sys.executable, "-c", orphan]).cpu_seconds < 1

"""Ctrl-C while modules are still loading."""

import signal
import subprocess
import sys

import pytest

# Like NumPy's compiled modules, this turns whatever stops an import into an ImportError.
SCRIPT = """
import os, runpy, signal, sys, time

class Interrupter:
    def find_spec(self, name, path, target):
        if name == module:
            sys.meta_path.remove(self)
            try:
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(0.05)
            except KeyboardInterrupt as error:
                raise ImportError(name) from error

module = sys.argv.pop(1)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupter())
runpy.run_module("reco", run_name="__main__")
"""


@pytest.mark.parametrize(("module", "said"), [("click", ""), ("numpy", "Interrupted.")])
def test_no_traceback(tmp_path, module, said):
    command = [sys.executable, "-c", SCRIPT, module, "generate", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == -signal.SIGINT
    assert said in done.stderr
    assert "Traceback" not in done.stderr

"""The package as a whole: its layers, and installing it away from the checkout."""

import os
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


def run(*command, cwd):
    options = {"env": os.environ | {"PYTHONPATH": ""}, "capture_output": True, "text": True}
    done = subprocess.run(list(map(str, command)), cwd=cwd, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_imports_point_one_way():
    linter = Path(sys.executable).with_name("lint-imports")
    assert "0 broken" in run(linter, "--no-cache", cwd=ROOT)


def test_the_demo_runs_when_installed(tmp_path):
    # A new environment that borrows this one's dependencies, so that the test needs no network.
    venv.create(environment := tmp_path / "environment")
    packages = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    python = environment / "bin/python"
    options = ["--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *options, ROOT, cwd=tmp_path)

    assert str(environment) in run(python, "-c", "import reco; print(reco.__file__)", cwd=tmp_path)
    printed = run(environment / "bin/reco", "demo", cwd=tmp_path)
    assert "synthetic" in printed
    assert printed.index("Protect the Whales") < printed.index("Dolphin Watch")

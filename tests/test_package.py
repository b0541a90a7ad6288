"""The package as a whole: its layers, and installing it away from the checkout."""

import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_imports_point_one_way():
    linter = Path(sys.executable).with_name("lint-imports")
    assert "0 broken" in run(linter, "--no-cache", cwd=ROOT)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_when_installed(tmp_path, need, source):
    pip = [sys.executable, "-m", "pip"]
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--no-build-isolation", ROOT, cwd=tmp_path)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        need(shutil.which("git") and (ROOT / ".git").exists(), "this is not a git checkout")
        requirement = f"git+{ROOT.as_uri()}"

    # A new environment that borrows this one's dependencies, so that the test needs no network.
    venv.create(environment := tmp_path / "environment")
    packages = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    python = environment / "bin/python"
    options = ["--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *options, requirement, cwd=tmp_path)

    assert str(environment) in run(python, "-c", "import reco; print(reco.__file__)", cwd=tmp_path)
    printed = run(environment / "bin/reco", "demo", cwd=tmp_path)
    assert "synthetic" in printed
    assert printed.index("Protect the Whales") < printed.index("Dolphin Watch")

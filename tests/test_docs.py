"""Every shell and Python block of the manual runs, in order, in an empty folder per page."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.redis_server import redis_server  # noqa: F401

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(<!-- not run\b[^\n]*-->\n+)?^```(sh|python)\n(.*?)^```", re.M | re.S)


def runnable(page):
    return [
        (language, code) for mark, language, code in BLOCK.findall(page.read_text()) if not mark
    ]


@pytest.mark.parametrize("page", list(filter(runnable, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, request):
    for folder in ("jobs", "cluster"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    if any("REDIS_URL" in code for _, code in runnable(page)):
        environment["REDIS_URL"] = request.getfixturevalue("redis_server").url
    python_so_far = ""
    for language, code in runnable(page):
        if language == "python":
            python_so_far += code  # Later blocks use the names of earlier ones.
        command = (
            ["bash", "-euc", code] if language == "sh" else [sys.executable, "-c", python_so_far]
        )
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, f"{code}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []

"""Every shell and Python block of the manual runs, in order, in an empty folder per page.

A `text` block that directly follows one is what it prints: consecutive whole lines of its stdout or
of its stderr, in which `...` stands for anything. A block after `<!-- not run ... -->` is left out.
"""

import doctest
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.redis_server import redis_server  # noqa: F401

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = r"((?:(?!```).*\n)*)```\n"
BLOCK = re.compile(
    rf"(<!-- not run\b.*-->\n+)?^```(sh|python)\n{FENCED}(?:\n*```text\n{FENCED})?", re.M
)


def runnable(page):
    """Each block's language, code and expected output, which may be empty."""
    return [block for mark, *block in BLOCK.findall(page.read_text()) if not mark]


def shows(printed, expected):
    wanted, got = ("\n".join(map(str.rstrip, text.splitlines())) for text in (expected, printed))
    return doctest.OutputChecker().check_output(
        f"...\n{wanted}\n...", f"\n{got}\n", doctest.ELLIPSIS
    )


def end_group(leader):
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(runnable, PAGES)), ids=lambda page: page.name)
def test_the_examples_run_and_print_what_is_shown(page, tmp_path, request, monkeypatch, capfd):
    for folder in ("jobs", "cluster"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    if any("REDIS_URL" in code for _, code, _ in runnable(page)):
        monkeypatch.setenv("REDIS_URL", request.getfixturevalue("redis_server").url)
    names = {}  # Later Python blocks use those of earlier ones.
    with ExitStack() as background:  # A block may leave a server running for the next.
        for language, code, expected in runnable(page):
            status = 0
            if language == "python":
                exec(compile(code, page.name, "exec"), names)
            else:
                shell = subprocess.Popen(["bash", "-euc", code], process_group=0)
                background.callback(end_group, shell.pid)
                status = shell.wait(300)
            out, err = capfd.readouterr()
            account = f"{code}\nstdout:\n{out}\nstderr:\n{err}"
            assert status == 0, account
            assert not expected or shows(out, expected) or shows(err, expected), account


@pytest.mark.parametrize(
    ("expected", "is_shown"),
    [("b 2\nc 3\n", True), ("a ...\n...\n", True), ("a 1\nc 3\n", False), ("b\n", False)],
)
def test_printed_lines_are_compared_whole_and_in_order(expected, is_shown):
    assert shows("a 1\nb 2  \nc 3\n", expected) == is_shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []

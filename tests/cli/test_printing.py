"""Names of files, columns and ids reach the terminal as text, whatever they hold."""

import os
import re
from pathlib import Path

import pytest

import reco
from reco.progress import printable
from tests.api.commands import run

CLEAR = "\x1b[2J\r\n\x9b"
ESCAPED = r"\x1b[2J\r\n\x9b"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("user_id,cause_id\n1,a\x1bb\n1,é\n2,é\n", encoding="utf-8")
    reco.similar("in.csv", "out")


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["similar", CLEAR, "-o", "new"], 2),
        (["similar", "in.csv", "-o", CLEAR], 0),
        (["split", "in.csv", "-o", CLEAR, "--test-fraction", "0.5"], 0),
        (["show", "out", "é", "--names", CLEAR], 2),
        (["show", "out", "é", CLEAR], 2),
        (["report", "out", CLEAR], 0),
    ],
)
def test_a_file_name_with_control_characters(arguments, status):
    done = run(*arguments, status=status)
    assert ESCAPED in done.stdout + done.stderr
    assert not re.search("[\x1b\x9b]", done.stdout + done.stderr)


def test_a_column_name_and_an_id_with_control_characters():
    Path("odd.csv").write_text("user_id,s\x1bku\n1,a\x1bb\n1,c\n")
    reco.similar("odd.csv", "odd", item_column=2)
    assert run("show", "odd", "c").stdout.split()[:4] == [
        r"s\x1bku",
        "c",
        "rank",
        r"similar_s\x1bku",
    ]
    assert r"a\x1bb" in run("explain", "odd", "c", "a\x1bb").stdout
    assert "\x1b" not in run("similar", "odd.csv", "-o", "new", status=2).stderr


def test_a_terminal_that_has_only_ascii(cli):
    done = cli("show", "out", "é", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert done.stdout.startswith(r"cause_id \xe9")


def test_a_byte_of_a_path_that_is_not_utf8_is_shown_as_that_byte():
    assert printable(os.fsdecode(b"caf\xe9 \xc3\xa9")) == r"caf\xe9 é"

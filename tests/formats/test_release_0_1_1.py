"""The folder `0.1.1` holds what that release offered and computed. Never make it again."""

import json
from pathlib import Path

import pytest

from tests.formats import cases

pytestmark = pytest.mark.slow

STORED = Path(__file__).with_name("0.1.1")
ROWS = json.loads((STORED / "rows.json").read_text())


def to_float32(value):
    return pytest.approx(value, rel=2e-7) if isinstance(value, float) else value


@pytest.mark.parametrize("case", ROWS)
def test_the_rows_are_the_released_ones(case, tmp_path, monkeypatch):
    monkeypatch.chdir(STORED)
    assert cases.rows_of(case, tmp_path) == [list(map(to_float32, row)) for row in ROWS[case]]

"""The folder `0.1.1` holds what that release offered and computed. Never make it again."""

import json
from pathlib import Path

import pytest

from tests.formats import cases, surface

STORED = Path(__file__).with_name("0.1.1")
SURFACE = json.loads((STORED / "surface.json").read_text())
ROWS = json.loads((STORED / "rows.json").read_text())


def to_twelve_digits(value):
    return pytest.approx(value, rel=1e-12) if isinstance(value, float) else value


@pytest.mark.parametrize("kind", SURFACE)
def test_nothing_released_is_gone_or_has_another_default(kind):
    today = surface.describe()[kind]
    for name, released in SURFACE[kind].items():
        for key, text in released.items():
            # What was required may gain a default, in the same place.
            assert today[name][key] == text or (
                text.endswith("required") and today[name][key].split(",")[0] == text.split(",")[0]
            ), (name, key)


@pytest.mark.parametrize("kind", SURFACE)
def test_nothing_added_is_required(kind):
    today = surface.describe()[kind]
    for name, released in SURFACE[kind].items():
        added = {key: text for key, text in today[name].items() if key not in released}
        assert not [key for key, text in added.items() if text.endswith("required")], name


@pytest.mark.parametrize("case", ROWS)
def test_the_rows_are_the_released_ones(case, tmp_path, monkeypatch):
    monkeypatch.chdir(STORED)
    assert cases.rows_of(case, tmp_path) == [list(map(to_twelve_digits, row)) for row in ROWS[case]]

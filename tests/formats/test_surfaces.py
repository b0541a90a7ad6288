"""Every call, keyword, flag and default of each release, as its `surface.json` records them."""

import json
from pathlib import Path

import pytest

from tests.formats import surface

RECORDS = sorted(Path(__file__).parent.glob("*/surface.json"))


@pytest.fixture(params=RECORDS, ids=lambda path: path.parent.name)
def then_and_now(request):
    released, today = json.loads(request.param.read_text()), surface.describe()
    return [
        (name, described, today[kind][name])
        for kind in released
        for name, described in released[kind].items()
    ]


def test_nothing_released_is_gone_or_has_another_default(then_and_now):
    for name, released, today in then_and_now:
        for key, text in released.items():
            if text.endswith("required"):  # It may gain a default, in the same place.
                assert today[key].split(",")[0] == text.split(",")[0], (name, key)
            else:
                assert today[key] == text, (name, key)


def test_nothing_added_is_required(then_and_now):
    for name, released, today in then_and_now:
        assert not [key for key in today.keys() - released if today[key].endswith("required")], name

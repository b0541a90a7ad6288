import itertools

import pytest


@pytest.fixture
def folder(tmp_path):
    """A new path at each call, since Hypothesis runs many examples in one test."""
    numbers = itertools.count()
    return lambda: tmp_path / str(next(numbers))

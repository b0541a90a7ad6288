import pytest

from reco.limits import use_limits
from tests.faults.scene import Scene, memberships, write_input
from tests.faults.scripts import FINE, Script


@pytest.fixture
def script(tmp_path, monkeypatch):
    script = Script(str(tmp_path))
    script.install(monkeypatch.setattr)
    with use_limits(FINE):
        yield script


@pytest.fixture
def scene(tmp_path, script):
    write_input(source := tmp_path / "memberships.parquet", memberships())
    return Scene(source, tmp_path / "out", script)

import pytest

from reco.cluster.workers import TaskResources, run_task
from reco.engine.node_cache import nearby, write_nearby
from reco.storage import files
from tests.s3_server import s3, s3_server  # noqa: F401


@pytest.mark.slow
def test_a_machine_fetches_only_what_it_did_not_write(s3, tmp_path):  # noqa: F811
    here, there = (TaskResources(10**8, 1, str(tmp_path / name)) for name in ("here", "there"))
    stored = run_task(lambda uri: write_nearby(uri, [b"ab", b"c"]), files.join(s3, "shard"), here)
    [fetched] = run_task(nearby, [stored], there)
    files.remove(stored.uri)
    [kept] = run_task(nearby, [stored], here)
    assert [files.read(path).to_pybytes() for path in (kept, fetched)] == [b"abc"] * 2

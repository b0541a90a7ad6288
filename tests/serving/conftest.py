import itertools

import pytest

from tests.redis_server import redis_server  # noqa: F401
from tests.results.folders import similar_part, write_folder


@pytest.fixture
def result(tmp_path):
    """`result({id: [(neighbour, score), ...]}, ...)` writes a result, one part for each dict."""
    numbers = itertools.count()

    def write(*parts, id_type=None):
        tables = [similar_part(lists, id_type) for lists in parts]
        return write_folder(tmp_path / f"result-{next(numbers)}", tables)

    return write


@pytest.fixture
def served(redis_server):  # noqa: F811
    """`served(name)` is {id: {neighbour: score}}, read as any client would."""

    def read(name="s", client=redis_server.client):
        prefix = f"{name}:".encode()
        keys = [key for key in client.keys() if key.startswith(prefix)]  # noqa: SIM118
        pipeline = client.pipeline(transaction=False)
        for key in keys:
            pipeline.zrange(key, 0, -1, desc=True, withscores=True)
        return {
            key.removeprefix(prefix).decode(): {member.decode(): score for member, score in entries}
            for key, entries in zip(keys, pipeline.execute(), strict=True)
        }

    return read

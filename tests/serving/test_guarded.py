"""With no flag, `publish` never lets a broken result replace good lists."""

import pytest

import reco
from tests import oracle
from tests.api.commands import pairs


@pytest.fixture
def publish(redis_server):
    return lambda out, **options: reco.publish(out, redis=redis_server.url, name="s", **options)


@pytest.mark.parametrize("forgets_settings", [False, True], ids=["", "an earlier ledger"])
def test_half_the_lists_are_refused_until_told(redis_server, publish, forgets_settings):
    client = redis_server.client
    publish(reco.similar(pairs(10)))
    if forgets_settings:
        client.hdel("s%lists", "recipe")
    before, half = {key: client.dump(key) for key in client.scan_iter()}, reco.similar(pairs(5))
    with pytest.raises(reco.InputError, match=r"10 lists, 50\.0% .* the 20 .*--max-drop off"):
        publish(half)
    assert {key: client.dump(key) for key in client.scan_iter()} == before
    assert publish(half, max_drop="off")["removed"] == 10


def test_shorter_lists_and_changed_settings_are_no_drop(publish):
    publish(reco.similar(oracle.table_of([(0, item) for item in range(6)])))
    assert publish(reco.similar(pairs(3)))["lists"] == 6
    assert publish(reco.similar(pairs(3), end_at=0))["removed"] == 5


def test_lists_that_have_expired_do_not_count(redis_server, publish):
    publish(reco.similar(pairs(10)))
    redis_server.client.delete(*(f"s:{id}" for id in range(2, 20)))
    assert publish(reco.similar(pairs(1)))["lists"] == 2


def test_an_empty_result_of_an_earlier_release_is_never_published(result, publish, served):
    publish(reco.similar(pairs(1)))
    with pytest.raises(reco.InputError, match="has no lists"):
        publish(result({}), max_drop="off")
    assert len(served()) == 2

import tempfile

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reco.limits import Limits, limits, use_limits
from reco.matrix import spill_files
from reco.matrix.spill_files import BlockIndex, write_spill_file
from reco.storage import keys
from reco.storage.array_files import ArrayFile
from tests.jobs.test_similar import ID_FORMS

KEY_FORMS = ID_FORMS | {"same at both ends": lambda n: f"https://example.org/{n}/profile.html"}


def as_keys(values):
    array = pa.array(values)
    return array if array.type == pa.int64() else array.cast(pa.large_binary())


def written(folder, users, batch_rows, splitters=None):
    """Each row's cause and weight are its own position."""
    places = np.arange(len(users))
    batches = [
        {"users": users[some], "causes": pa.array(places[some]), "weight": places[some] * 1.0}
        for some in (slice(at, at + batch_rows) for at in places[::batch_rows].tolist())
    ]
    return BlockIndex.read(write_spill_file(f"{folder}/run", batches, splitters).uri)


def rows_between(index, lowest, highest):
    starts, stops = index.bounds(np.array([lowest]), np.array([highest]))
    rows, begins = index.slices(starts, stops)[0].read(["weight"])
    assert rows["weight"].tolist() == rows["causes"].to_pylist()
    users = rows["users"].take(np.cumsum(begins) - 1)
    return list(zip(rows["causes"].to_pylist(), users.to_pylist(), strict=True))


@given(
    numbers=st.lists(st.integers(0, 20), min_size=1, max_size=120),
    form=st.sampled_from(list(KEY_FORMS)),
    batch_rows=st.integers(1, 50),
    by_shard=st.booleans(),
)
def test_a_slice_has_every_row_of_its_users(numbers, form, batch_rows, by_shard):
    users = as_keys([KEY_FORMS[form](n) for n in numbers])
    splitters = users[:3].unique().sort() if by_shard else None
    prefixes = keys.interval_of(users, splitters) if by_shard else keys.prefixes(users)
    every_row = list(enumerate(users.to_pylist()))
    with tempfile.TemporaryDirectory() as folder, use_limits(Limits(spill_blocks=10, merge_rows=8)):
        index = written(folder, users, batch_rows, splitters)
        assert sorted(rows_between(index, prefixes.min(), prefixes.max())) == every_row
        for prefix in set(prefixes.tolist()):
            own = {row for row in every_row if prefixes[row[0]] == prefix}
            assert own <= set(rows_between(index, prefix, prefix)) <= set(every_row)


@pytest.mark.parametrize("form", [f for f in KEY_FORMS if isinstance(KEY_FORMS[f](1), str)])
def test_a_users_key_is_stored_about_once(tmp_path, form):
    numbers = np.random.default_rng(0).integers(0, 20_000, 200_000)
    users = as_keys([KEY_FORMS[form](n) for n in range(20_000)]).take(numbers)
    index = written(tmp_path, users, 30_000)
    assert len(ArrayFile(index.uri).read_keys("users")) < 30_000


def test_a_giant_user_does_not_swell_its_neighbours_slices(tmp_path):
    users = as_keys(["a", *["b"] * 100_000, "c"])
    index = written(tmp_path, users, 30_000)
    for prefix in keys.prefixes(as_keys(["a", "c"])):
        assert 1 <= len(rows_between(index, prefix, prefix)) < 200


def test_a_giant_user_is_never_copied_whole():
    users = as_keys(["a", "b", "b", "b", "b", "b", "b", "b", "b", "c"] * 3000)
    batches = [{"users": users} for _ in range(20)]
    pieces = [piece["users"] for piece in spill_files._ordered_pieces(batches, keys.prefixes)]
    assert sum(map(len, pieces)) == 20 * len(users)
    assert max(map(len, pieces)) < 2 * limits().merge_rows


@given(st.lists(st.binary(max_size=140), min_size=1, max_size=6))
def test_a_keys_hash_does_not_depend_on_the_keys_beside_it(values):
    alone = [keys.hashes(as_keys([value]))[0] for value in values]
    assert keys.hashes(as_keys(values)).tolist() == alone


@given(st.binary(max_size=12), st.lists(st.binary(max_size=11), min_size=1, max_size=30))
def test_text_keys_sort_by_all_their_bytes(shared, ends):
    values = [shared + end for end in ends] + [shared + b"\0" * 9 + end for end in ends]
    assert keys.ascending(as_keys(values)).to_pylist() == sorted(values)
    distinct, codes = keys.encode(as_keys(values))
    assert distinct.to_pylist() == sorted(set(values))
    assert distinct.take(codes).to_pylist() == values

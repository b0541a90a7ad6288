import tempfile

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reco.jobs import keys, runs, stretches
from reco.jobs.runs import Outline, write_run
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
    return Outline.read(write_run(f"{folder}/run", batches, splitters).uri)


def rows_between(outline, lowest_head, highest_head):
    starts, stops = outline.bounds(np.array([lowest_head]), np.array([highest_head]))
    rows, begins = outline.slice(int(starts[0]), int(stops[0])).read(["weight"])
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
    heads = keys.interval_of(users, splitters) if by_shard else keys.heads(users)
    every_row = list(enumerate(users.to_pylist()))
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(runs, "_BLOCKS", 10)
        patch.setattr(stretches, "_PIECE_ROWS", 8)
        patch.setattr(stretches, "_SAMPLES_PER_PIECE", 2)
        outline = written(folder, users, batch_rows, splitters)
        assert sorted(rows_between(outline, heads.min(), heads.max())) == every_row
        for head in set(heads.tolist()):
            own = {row for row in every_row if heads[row[0]] == head}
            assert own <= set(rows_between(outline, head, head)) <= set(every_row)


@pytest.mark.parametrize("form", KEY_FORMS)
def test_a_users_key_is_stored_about_once(tmp_path, form):
    numbers = np.random.default_rng(0).integers(0, 20_000, 200_000)
    users = as_keys([KEY_FORMS[form](n) for n in range(20_000)]).take(numbers)
    outline = written(tmp_path, users, 30_000)
    assert len(ArrayFile(outline.uri).read_keys("users")) < 30_000


def test_a_giant_user_does_not_swell_its_neighbours_slices(tmp_path):
    users = as_keys(["a", *["b"] * 100_000, "c"])
    outline = written(tmp_path, users, 30_000)
    for head in keys.heads(as_keys(["a", "c"])):
        assert 1 <= len(rows_between(outline, head, head)) < 200


def test_a_giant_user_is_never_copied_whole():
    users = as_keys(["a", "b", "b", "b", "b", "b", "b", "b", "b", "c"] * 3000)
    batches = [{"users": users} for _ in range(20)]
    pieces = [piece["users"] for piece in stretches._ordered_pieces(batches, keys.heads)]
    assert sum(map(len, pieces)) == 20 * len(users)
    assert max(map(len, pieces)) < 2 * stretches._PIECE_ROWS


@given(st.lists(st.binary(max_size=140), min_size=1, max_size=6))
def test_a_keys_hash_does_not_depend_on_the_keys_beside_it(values):
    alone = [keys.hashes(as_keys([value]))[0] for value in values]
    assert keys.hashes(as_keys(values)).tolist() == alone

"""`reco recommend` by other libraries, between the same kind of tuned glue as `similar`'s peers.

Run as `python -m tests.benchmarks.peers.recommending PEER INPUT LISTS OUT TOP`. The peers are
spared the `because` column, and similaripy adds in float32.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy.sparse import csr_matrix

from tests.benchmarks.peers import glue


def with_similaripy(by_user, lists, top):
    from similaripy import dot_product

    found = dot_product(
        by_user,
        lists.astype(np.float32, copy=False),
        k=top,
        filter_cols=by_user,
        verbose=False,
        format_output="csr",
        num_threads=glue.CORES,
    )

    def rows(begin, end):
        block = found[begin:end]
        return np.diff(block.indptr), block.indices, block.data

    return rows


def with_implicit(by_user, lists, top):
    """The call behind `ItemItemRecommender.recommend`, without its slow slicing of each row."""
    from implicit._nearest_neighbours import NearestNeighboursScorer

    bounds, held, weights = by_user.indptr, by_user.indices, by_user.data.astype(np.float64)

    def rows(begin, end):
        recommend = NearestNeighboursScorer(lists).recommend
        found = [recommend(bounds[n : n + 2], held, weights, top) for n in range(begin, end)]
        causes, scores = zip(*found, strict=True)
        return np.array(list(map(len, causes))), np.concatenate(causes), np.concatenate(scores)

    return rows


def _read_lists(folder, cause_ids):
    """The lists were made from the same input, whose cause ids are small integers or text."""
    if is_text := isinstance(cause_ids, pa.Array):
        cause_ids = cause_ids.cast(pa.string())
    else:
        positions = np.zeros(cause_ids.max() + 1, np.int32)
        positions[cause_ids] = np.arange(len(cause_ids))

    def places(ids):
        if is_text:
            return pc.index_in(ids, value_set=cause_ids).to_numpy()
        return positions.take(ids.to_numpy())

    def read(path):
        names = ["cause_id", "similar_cause_id", "rank", "score"]
        owners, neighbours, ranks, scores = pq.ParquetFile(path).read(names, False)
        starts = np.flatnonzero(ranks.to_numpy() == 1)
        lengths = np.diff(starts, append=len(ranks))
        return places(owners.take(starts)), lengths, places(neighbours), scores.to_numpy()

    parts = glue._each(read, sorted(folder.glob("lists/*")))
    owners, lengths, neighbours, scores = map(np.concatenate, zip(*parts, strict=True))
    rows = np.full(len(cause_ids), len(owners))  # The row after the last is empty.
    rows[owners] = np.arange(len(owners))
    if not is_text:  # The lists are in order already.
        lengths, rows = np.append(lengths, 0).take(rows), None
    bounds = np.cumsum([0, *lengths, *[0] * is_text], dtype=np.int32)
    lists = csr_matrix((scores, neighbours, bounds), (len(bounds) - 1, len(cause_ids)))
    return lists[rows] if is_text else lists


def _write(found, user_ids, cause_ids, top, path):
    """Rank each row by one sort of (score, cause) bits, and leave out the zeros."""
    lengths, causes, scores = found
    keys = np.zeros((len(user_ids), top), np.int64)
    keys[np.arange(top) < lengths[:, None]] = (
        scores.astype(np.float32).view(np.int32).astype(np.int64) << 32 | causes
    )
    keys.sort(axis=1)
    keys = keys[:, ::-1]
    listed = keys >= 1 << 32
    halves = keys[listed].view(np.int32).reshape(-1, 2)
    columns = {
        "user_id": glue._repeated(user_ids, listed.sum(axis=1)),
        "cause_id": cause_ids.take(halves[:, 0]),
        "rank": np.broadcast_to(np.arange(1, top + 1, dtype=np.int32), keys.shape)[listed],
        "score": halves[:, 1].copy().view(np.float32),
    }
    glue._write_part(columns, path)


def main(peer, source, lists, out, top):
    sys.meta_path.insert(0, glue._WithoutPandas())
    user_ids, users, cause_ids, causes, _ = glue._encoded(Path(source))
    causes, bounds = glue._compress(users, causes)
    shape = len(user_ids), len(cause_ids)
    by_user = csr_matrix((np.ones(len(causes), np.float32), causes, bounds), shape)
    start = {"similaripy": with_similaripy, "implicit": with_implicit}[peer]
    rows = start(by_user, _read_lists(Path(lists), cause_ids), int(top))

    def write(begin, end):
        path = Path(out, "lists", f"part-{begin:09d}.parquet")
        _write(rows(begin, end), user_ids[begin:end], cause_ids, int(top), path)

    Path(out, "lists").mkdir(parents=True)
    ends = np.unique(np.linspace(0, len(user_ids), 4 * glue.CORES + 1).astype(int))
    glue._each(write, ends[:-1], ends[1:])


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Parquet or CSV to sparse matrices and back, as fast as NumPy and Arrow allow, on every core.

Each peer is run as `python -m tests.benchmarks.peers.with_NAME INPUT OUT MEASURE TOP`. With
`PLAIN_GLUE` set, the matrices are built as most people would: on one thread, by SciPy.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from scipy.sparse import csr_matrix

from tests.benchmarks.peers import RP3BETA

CORES = len(os.sched_getaffinity(0))
_PLAIN = bool(os.environ.get("PLAIN_GLUE"))
_LARGEST_TABLE_PER_ROW = 4


class _WithoutPandas:
    """pyarrow imports pandas wherever it is installed. Only a peer that needs it should pay."""

    def find_spec(self, name, path, target=None):
        if name == "pandas":
            raise ModuleNotFoundError(name)


def run(nearest, dtype=np.float32, needs_by_cause=True, needs_pandas=False):
    """`nearest(by_cause, by_user, k)` gives the k largest of each row of their product, as CSR."""
    if not needs_pandas:
        sys.meta_path.insert(0, _WithoutPandas())
    source, out, measure, top = sys.argv[1:]
    weighted = measure == "weighted-cosine"
    cause_ids, by_cause, by_user = _matrices(Path(source), dtype, needs_by_cause, weighted)
    # Scaled beforehand, which spares the peer a division for each pair.
    scale = {"cosine": _for_cosine, "weighted-cosine": _for_weights, "rp3beta": _for_rp3beta}
    row_factors = scale[measure](by_cause, by_user) if measure in scale else None
    # One more than asked for, as a cause is its own nearest neighbour.
    lists = nearest(by_cause, by_user, int(top) + 1)
    del by_cause, by_user
    if row_factors is not None:
        lists.data *= np.repeat(row_factors, np.diff(lists.indptr))
    Path(out, "lists").mkdir(parents=True)
    ends = np.linspace(0, len(cause_ids), 4 * CORES + 1).astype(int)
    _each(lambda *rows: _write(lists, *rows, cause_ids, int(top), out), ends[:-1], ends[1:])


def _sizes(by_cause, by_user):
    return np.bincount(by_user.indices) if by_cause is None else np.diff(by_cause.indptr)


def _for_cosine(by_cause, by_user):
    sizes = _sizes(by_cause, by_user)
    norms = (sizes**-0.5).astype(by_user.dtype)
    by_user.data = norms[by_user.indices]
    if by_cause is not None:
        by_cause.data = np.repeat(norms, sizes)


def _for_weights(by_cause, by_user):
    """Like `_for_rp3beta`, this returns what each list must be multiplied by afterwards."""
    if by_cause is None:
        squares = np.bincount(by_user.indices, np.square(by_user.data))
    else:
        squares = np.add.reduceat(np.square(by_cause.data), by_cause.indptr[:-1])
    norms = (squares**-0.5).astype(by_user.dtype)
    by_user.data *= norms[by_user.indices]
    return None if by_cause is None else norms


def _for_rp3beta(by_cause, by_user):
    """Returns each list's own factor, since there are fewer scores than memberships to scale."""
    (alpha, beta), sizes, degrees = RP3BETA, _sizes(by_cause, by_user), np.diff(by_user.indptr)
    # A peer that transposes for itself meets this matrix's values on both sides.
    sides = 2 if by_cause is None else 1
    by_user.data = (sizes**-beta).astype(by_user.dtype)[by_user.indices]
    by_user.data *= np.repeat((degrees ** (-alpha / sides)).astype(by_user.dtype), degrees)
    return (sizes ** (beta * (sides - 1) - alpha)).astype(by_user.dtype)


def _each(function, *arguments):
    with ThreadPoolExecutor(1 if _PLAIN else CORES) as threads:
        return list(threads.map(function, *arguments))


def _encoded(source, weighted=False):
    """The user ids, each row's place among them, the same of the causes, and the weights."""
    if source.suffix == ".csv":
        return *_encode_csv(source), None
    paths = sorted(source.glob("*.parquet")) if source.is_dir() else [source]
    groups = [(path, n) for path in paths for n in range(pq.read_metadata(path).num_row_groups)]
    # Text is encoded a file at a time, since a longer run of rows has fewer ids to merge.
    is_text = not pa.types.is_integer(pq.read_schema(paths[0]).field("user_id").type)
    users = _encode_text(paths) if is_text else _encode_integers(groups, "user_id")
    causes = _encode_integers(groups, "cause_id")
    return *users, *causes, np.concatenate(_read(groups, "weight")) if weighted else None


def _encode_csv(path):
    """Arrow parses on every core, and then each column is encoded on its own."""
    columns = pyarrow.csv.read_csv(path).columns
    for encoded in _each(lambda column: column.dictionary_encode().combine_chunks(), columns):
        yield from (encoded.dictionary, encoded.indices.to_numpy())


def _repeated(ids, counts):
    if isinstance(ids, np.ndarray):
        return np.repeat(ids, counts)
    return ids.take(np.repeat(np.arange(len(ids)), counts))


def _write_part(columns, path):
    """Like reco, it compresses only the columns where that pays."""
    table = pa.table(columns)
    noisy = ["score"] + table.column_names[1:2] * pa.types.is_integer(table[1].type)
    compression = {name: "none" if name in noisy else "snappy" for name in columns}
    pq.write_table(
        table, path, use_dictionary=False, write_statistics=False, compression=compression
    )


def _matrices(source, dtype, needs_by_cause, weighted=False):
    user_ids, users, cause_ids, causes, weights = _encoded(source, weighted)
    shape = len(user_ids), len(cause_ids)
    del user_ids
    pa.default_memory_pool().release_unused()

    if _PLAIN:
        data = weights.astype(dtype) if weighted else np.ones(len(users), dtype)
        by_user = csr_matrix((data, (users, causes)), shape)
        del users, causes, data
        if not weighted:
            by_user.data[:] = 1
        return cause_ids, by_user.T.tocsr() if needs_by_cause else None, by_user

    sides = [(users, causes), (causes, users)][: 1 + needs_by_cause]
    del users, causes
    compress = partial(_compress_weighted, weights, dtype) if weighted else _compress
    structures = _each(lambda side: compress(*side), sides)
    del sides
    if not weighted:
        ones = np.ones(len(structures[0][0]), dtype)
        structures = [(ones, *structure) for structure in structures]
    by_user = csr_matrix(structures[0], shape)
    by_cause = csr_matrix(structures[1], shape[::-1]) if needs_by_cause else None
    return cause_ids, by_cause, by_user


def _read(groups, column):
    def read(group):
        path, number = group
        return pq.ParquetFile(path).read_row_group(number, [column], False)[0].to_numpy()

    return _each(read, groups)


def _encode_integers(groups, column):
    """The distinct ids, and each row's position among them, by a lookup table where one fits."""
    chunks = _read(groups, column)
    largest = max(chunk.max() for chunk in chunks)
    if largest > _LARGEST_TABLE_PER_ROW * sum(map(len, chunks)):
        encoded = pa.array(np.concatenate(chunks)).dictionary_encode()
        return encoded.dictionary.to_numpy(), encoded.indices.to_numpy()
    present = np.zeros(largest + 1, bool)
    _each(lambda chunk: present.put(chunk, True), chunks)
    positions = np.cumsum(present, dtype=np.int32) - 1
    return np.flatnonzero(present), np.concatenate(_each(positions.take, chunks))


def _encode_text(paths):
    def read(path):
        column = pq.ParquetFile(path).read(["user_id"], False)[0]
        return column.dictionary_encode().combine_chunks()

    encoded = pa.chunked_array(_each(read, paths)).unify_dictionaries().combine_chunks()
    return encoded.dictionary, encoded.indices.to_numpy()


def _compress(rows, columns):
    """CSR indices and pointers without repeats. One SIMD sort is faster than SciPy's `tocsr`."""
    halves = np.empty((len(rows), 2), np.int32)
    halves[:, 0], halves[:, 1] = columns, rows
    keys = halves.view(np.int64).ravel()
    keys.sort()
    if len(repeats := np.flatnonzero(keys[1:] == keys[:-1])):
        halves = np.delete(keys, repeats).view(np.int32).reshape(-1, 2)
    # Every row has an entry, so a row starts wherever the row number changes.
    starts = np.flatnonzero(halves[1:, 1] != halves[:-1, 1]) + 1
    return halves[:, 0].copy(), np.concatenate([[0], starts, [len(halves)]], dtype=np.int32)


def _compress_weighted(weights, dtype, rows, columns):
    """CSR data, indices and pointers. Repeats add up. Whole weights ride in the one sort's keys."""
    weight_bits, column_bits = (int(each.max()).bit_length() for each in (weights, columns))
    assert int(rows.max()).bit_length() + column_bits + weight_bits < 64
    keys = np.left_shift(rows, column_bits, dtype=np.int64)
    keys |= columns
    keys <<= weight_bits
    keys |= weights
    keys.sort()

    def low_bits(count, dtype):
        return np.bitwise_and(keys, (1 << count) - 1, np.empty(len(keys), dtype), casting="unsafe")

    data = low_bits(weight_bits, dtype)
    keys >>= weight_bits
    if len(repeats := np.flatnonzero(keys[1:] == keys[:-1]) + 1):
        added, data, keys = data[repeats], np.delete(data, repeats), np.delete(keys, repeats)
        np.add.at(data, repeats - np.arange(1, len(repeats) + 1), added)
    indices = low_bits(column_bits, np.int32)
    keys >>= column_bits
    starts = np.flatnonzero(keys[1:] != keys[:-1]) + 1
    return data, indices, np.concatenate([[0], starts, [len(keys)]], dtype=np.int32)


def _write(lists, begin, end, cause_ids, top, out):
    """Drop self-pairs, rank each row by one sort of (score, neighbour) bits, and write."""
    block = lists[begin:end]
    lengths = np.diff(block.indptr)
    scores = block.data.astype(np.float32)
    scores[block.indices == np.repeat(np.arange(begin, end), lengths)] = 0
    keys = np.zeros((end - begin, top + 1), np.int64)
    keys[np.arange(top + 1) < lengths[:, None]] = (
        scores.view(np.int32).astype(np.int64) << 32 | block.indices
    )
    keys.sort(axis=1)
    keys = keys[:, :0:-1]
    listed = keys >= 1 << 32
    halves = keys[listed].view(np.int32).reshape(-1, 2)
    columns = {
        "cause_id": _repeated(cause_ids[begin:end], listed.sum(axis=1)),
        "similar_cause_id": cause_ids.take(halves[:, 0]),
        "rank": np.broadcast_to(np.arange(1, top + 1, dtype=np.int32), keys.shape)[listed],
        "score": halves[:, 1].copy().view(np.float32),
    }
    path = Path(out, "lists", f"part-{begin:09d}-{end:09d}.parquet")
    _write_part(columns, path)

"""Check a sample of cosine lists against set intersections taken straight from the input files.

Nothing of reco is used. The input must be generated data: small positive ids, no repeated rows.
Memory is two bytes per user id and a few row groups.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.benchmarks.workloads import parquet_files

SAMPLE = 16  # One bit each of a uint16.


def check_sample(source: Path, out: Path, top: int) -> dict[int, int]:
    """Raise unless each sampled list is right in full. Returns the sampled causes' sizes."""
    cause_end, user_end = (_largest(source, column) + 1 for column in ("cause_id", "user_id"))
    sizes = sum(_scan(source, ["cause_id"], lambda ids: np.bincount(ids, minlength=cause_end)))
    sample = _sample(sizes)
    memberships = _member_sets(source, sample, cause_end, user_end)

    def intersect(users, causes):
        bits = memberships.take(users)
        rows = np.flatnonzero(bits)
        bits, causes = bits.take(rows), causes.take(rows)
        return [causes[bits >> bit & 1 == 1] for bit in range(len(sample))]

    common = np.zeros((len(sample), cause_end), np.int64)
    for shared_rows in _scan(source, ["user_id", "cause_id"], intersect):
        for counts, causes in zip(common, shared_rows, strict=True):
            np.add.at(counts, causes, 1)

    listed = pq.read_table(out / "lists", filters=[("cause_id", "in", sample.tolist())]).to_pylist()
    for cause, counts in zip(sample, common, strict=True):
        found = [row for row in listed if row["cause_id"] == cause]
        if found != (expected := _cosine_list(cause, counts, sizes, top)):
            raise AssertionError(f"Cause {cause} should list {expected}, but lists {found}.")
    return {int(cause): int(sizes[cause]) for cause in sample}


def _sample(sizes):
    """The largest cause, the smallest, and others at evenly spaced logarithms of their rank."""
    by_size = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    return by_size[np.unique(np.geomspace(1, len(by_size), SAMPLE).round().astype(int)) - 1]


def _member_sets(source, sample, cause_end, user_end):
    """For each user id, bit n says whether the user is a member of `sample[n]`."""
    bit_of_cause = np.zeros(cause_end, np.uint16)
    bit_of_cause[sample] = 1 << np.arange(len(sample))

    def select(users, causes):
        rows = np.flatnonzero(bit_of_cause.take(causes))
        return users.take(rows), bit_of_cause.take(causes.take(rows))

    memberships = np.zeros(user_end, np.uint16)
    for users, bits in _scan(source, ["user_id", "cause_id"], select):
        np.bitwise_or.at(memberships, users, bits)
    return memberships


def _cosine_list(cause, common, sizes, top) -> list[dict]:
    others = np.setdiff1d(np.flatnonzero(common), [cause])
    scores = common[others] / np.sqrt(sizes[cause] * sizes[others])
    # One division of exact integers, so that equal cosines tie whatever the rounding above.
    order = np.lexsort((others, -(common[others] ** 2 / sizes[others])))
    return [
        {
            "cause_id": cause,
            "similar_cause_id": others[position],
            "rank": rank,
            "score": pytest.approx(scores[position], rel=1e-14, abs=0),
            "common": common[others[position]],
        }
        for rank, position in enumerate(order[:top], 1)
    ]


def _row_groups(source: Path) -> list[tuple[Path, int]]:
    paths = parquet_files(source)
    return [(path, n) for path in paths for n in range(pq.read_metadata(path).num_row_groups)]


def _largest(source: Path, name: str) -> int:
    groups = [pq.read_metadata(path).row_group(n) for path, n in _row_groups(source)]
    position = pq.read_schema(parquet_files(source)[0]).get_field_index(name)
    return max(group.column(position).statistics.max for group in groups)


def _scan(source: Path, columns: list[str], function: Callable) -> Iterator:
    """`function` of each row group's columns."""

    def apply(group):
        path, number = group
        table = pq.ParquetFile(path).read_row_group(number, columns, use_threads=False)
        return function(*(column.to_numpy() for column in table.columns))

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        yield from threads.map(apply, _row_groups(source))

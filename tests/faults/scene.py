"""A small job whose every stage has several tasks, and the rows that it must give."""

import functools
import os
import random
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import reco
from tests import oracle
from tests.faults.scripts import PIECE_ROWS, Script

STAGES = ["scan", "shuffle", "filter", "index", "compare"]
SETTINGS = {"measure": "jaccard", "top": 5, "min_members": 3}


def memberships(seed=0):
    """User ids that start alike are what calls for the shuffle stage."""
    pick = random.Random(seed)
    return [
        (f"customer-{pick.randrange(400)}", int(pick.random() ** 2 * 120))
        for _ in range(4 * PIECE_ROWS)
    ]


@functools.cache
def expected(seed=0, **changes):
    return oracle.similar(memberships(seed), **SETTINGS | changes)


def write_input(path, rows):
    pq.write_table(oracle.table_of(rows), path, row_group_size=PIECE_ROWS)


@dataclass
class Scene:
    source: Path
    out: Path
    script: Script

    def run(self, **options):
        return reco.similar(self.source, self.out, **SETTINGS | options)

    def stop_in(self, stage, **options):
        """Interrupt the job at the stage's third task. Return the tasks that had finished."""
        self.script.faults.append((stage, 2, "interrupt", 1))
        with pytest.raises(KeyboardInterrupt):
            self.run(**options)
        return self.script.clear()

    def assert_finished(self, seed=0, **changes):
        assert sorted(os.listdir(self.out)) == ["lists", "manifest.json"]
        self.assert_holds(seed, **changes)

    def assert_holds(self, seed=0, **changes):
        """Both to reco and to a tool that knows nothing of manifests."""
        oracle.assert_same(oracle.listed(reco.open(self.out)), expected(seed, **changes))
        oracle.assert_same(self.rows_in_lists(), expected(seed, **changes))

    def rows_in_lists(self):
        parts = map(pq.ParquetFile, sorted((self.out / "lists").iterdir()))
        return [tuple(row.values()) for part in parts for row in part.read().to_pylist()]

    def assert_unfinished(self):
        assert not (self.out / "lists").exists()
        with pytest.raises(reco.InputError, match="is unfinished"):
            reco.open(self.out)

    def assert_resumes(self, finished, **options):
        """The job now ends well, and repeats none of the `finished` tasks."""
        self.run(**options)
        assert finished
        assert not finished & set(self.script.tasks("started"))
        self.assert_finished()

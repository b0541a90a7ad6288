"""The command with no --workers, on several text files in a bucket, again and again.

Processes that share a connection read each other's replies. That gives broken rows or wrong lists,
and only in some runs.
"""

import os
import shutil

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv

import reco
from tests.s3_server import BUCKET, running_rclone

FILES, ROWS_PER_FILE, REPEATS_OF_A_ROW, RUNS = 8, 400_000, 50, 3
JOBS = {
    "similar": ["similar", "--top=3"],
    "recommend": ["recommend", "--top=1", "--lists={root}/lists"],
}


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    """The folder that the server shows as its bucket.

    There are rows enough for two tasks to read at once. Most are repeats, which keeps the later
    stages short, and each user is in one stretch of one file, so no lost stretch goes unseen.
    """
    folder, pick = tmp_path_factory.mktemp("served") / BUCKET, np.random.default_rng(0)
    users = np.arange(FILES * ROWS_PER_FILE // REPEATS_OF_A_ROW) // 4
    pairs = [users, pick.integers(0, 200, len(users))]
    columns = [np.repeat(ids, REPEATS_OF_A_ROW) for ids in pairs]
    (folder / "rows").mkdir(parents=True)
    batches = pa.table(columns, ["user_id", "cause_id"]).to_batches(ROWS_PER_FILE)
    for number, rows in enumerate(batches):
        csv.write_csv(rows, folder / "rows" / f"{number}.csv")
    reco.similar(folder / "rows", folder / "lists", top=3)
    return folder


@pytest.fixture(scope="module")
def environment(need, bucket):
    need(shutil.which("rclone"), "rclone is not on PATH")
    with running_rclone(bucket.parent) as variables:
        yield os.environ | variables


@pytest.mark.parametrize("job", JOBS)
def test_every_run_gives_the_rows_of_a_local_one(job, bucket, environment, cli, tmp_path):
    def run(root, out):
        command, *flags = (word.format(root=root) for word in JOBS[job])
        cli(command, f"{root}/rows", "-o", out, *flags, env=environment)
        return reco.open(out).to_arrow()

    expected = run(bucket, tmp_path / "local")
    assert len(expected) >= 600
    for repeat in range(RUNS):
        assert run(f"s3://{BUCKET}", tmp_path / str(repeat)).equals(expected)

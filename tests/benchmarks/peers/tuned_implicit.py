"""One of implicit's models, tuned on validation rows and then measured on the test rows.

Arguments: als or bm25; N; the folder of the validation split; the folder of the real split; and
the JSON file to write. Each folder has train.parquet and test.parquet.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from implicit.als import AlternatingLeastSquares
from implicit.nearest_neighbours import BM25Recommender
from scipy.sparse import csr_matrix

from reco.evaluation.metrics import accuracy
from reco.kernels.matrices import Csr

# One option after another takes the best of its values. The search starts from each first value.
GRIDS = {
    "als": {"alpha": [10, 2, 40], "regularization": [10, 0.1, 100], "factors": [64, 192]},
    "bm25": {"K1": [1.2, 0.3, 100], "B": [0.75, 0.25, 1.0], "K": [100, 25, 400]},
}
VALIDATION_USERS = 10_000


def read_split(folder):
    """The train and the test rows, as matrices of ones with the same shape."""
    tables = [pq.read_table(folder / f"{side}.parquet") for side in ("train", "test")]
    users, causes = (
        pa.concat_arrays([table[name].combine_chunks() for table in tables])
        .dictionary_encode()
        .indices.to_numpy()
        for name in ("user_id", "cause_id")
    )
    shape, cut = (users.max() + 1, causes.max() + 1), len(tables[0])
    return [
        csr_matrix((np.ones(len(users[rows])), (users[rows], causes[rows])), shape).sign()
        for rows in (slice(cut), slice(cut, None))
    ]


def known_users(train, test):
    return np.flatnonzero((train.getnnz(axis=1) > 0) & (test.getnnz(axis=1) > 0))


def recommend(name, settings, train, users, at):
    if name == "als":
        model = AlternatingLeastSquares(**settings, random_state=0, use_gpu=False)
    else:
        model = BM25Recommender(**settings)
    model.fit(train, show_progress=False)
    return model.recommend(users, train[users], N=at)[0]


def recalls(picks, test, at):
    lists = Csr(np.arange(len(picks) + 1) * picks.shape[1], picks.ravel()).where(picks.ravel() >= 0)
    return accuracy(lists, Csr(test.indptr.astype(np.int64), test.indices), at).recall


def tune(name, train, test, at):
    users = np.sort(
        np.random.default_rng(0).permutation(known_users(train, test))[:VALIDATION_USERS]
    )

    def recall(settings):
        return recalls(recommend(name, settings, train, users, at), test[users], at).mean()

    best = {option: values[0] for option, values in GRIDS[name].items()}
    highest = recall(best)
    for option, values in GRIDS[name].items():
        for value in values[1:]:
            if (found := recall(best | {option: value})) > highest:
                best, highest = best | {option: value}, found
    return best


def main(name, at, validation, split, out):
    at, started = int(at), time.perf_counter()
    best = tune(name, *read_split(Path(validation)), at)
    tuned = time.perf_counter()
    train, test = read_split(Path(split))
    users = known_users(train, test)
    picks = recommend(name, best, train, users, at)
    ended, found = time.perf_counter(), recalls(picks, test[users], at)
    figures = {
        "recall": found.sum() / np.count_nonzero(test.getnnz(axis=1)),
        "known_recall": found.mean(),
        "seconds": ended - tuned,
        "tuning_seconds": tuned - started,
        "chosen": ", ".join(f"{option}={value}" for option, value in best.items()),
    }
    Path(out).write_text(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])

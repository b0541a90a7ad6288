"""Small runs of each job on the inputs in `0.1.1`, from the current folder.

`python ../cases.py > rows.json`, run there against a release, records that release's rows.
"""

import json
import tempfile

import pyarrow.parquet as pq

import reco

MEASURES = ["common", "confidence", "jaccard", "dice", "cosine", "overlap", "lift", "llr"]
SIMILAR = {
    **{measure: {"measure": measure} for measure in MEASURES},
    "rp3beta": {"measure": "rp3beta", "alpha": 0.7, "beta": 0.3},
    "weighted": {"measure": "cosine", "weight_column": "weight", "shrink": 2},
    "users": {"of": "users", "measure": "jaccard"},
    "filters": {"min_common": 2, "min_members": 3, "max_memberships": 5, "exclude": "exclude.txt"},
    "range": {"begin_at": "c", "end_at": "f", "min_score": 2},
}
RECOMMEND = {
    "plain": {},
    "normalize": {"normalize": True, "weight_column": "weight"},
    "fill": {"fill": True, "top": 6},
    "half-life": {"time_column": "time", "half_life": "30d"},
    "active": {
        "time_column": "time",
        "active_since": "2024-05-01",
        "event_column": "event",
        "events": "order",
    },
    "quota": {"quota": 2},
}
SUGGEST = {
    "plain": {},
    "weighted": {"weight_column": "weight", "cutoff": 0.5},
    "undirected": {"undirected": True},
}
SPLIT = {
    "at random": {},
    "seeded": {"seed": 7, "test_fraction": 0.4},
    "by time": {"time_column": "time", "test_since": "2024-05-01"},
}
_OPTIONS = {"similar": SIMILAR, "recommend": RECOMMEND, "suggest": SUGGEST, "split": SPLIT}
CASES = [f"{job}: {name}" for job, named in _OPTIONS.items() for name in named]


def rows_of(case, folder):
    """The header and rows of the result. For a split, its test rows and the figures on them."""
    job, name = case.split(": ")
    options, out = _OPTIONS[job][name], f"{folder}/out"
    if job == "split":
        return _split_and_evaluate(options, folder)
    if job == "recommend":
        compared = SIMILAR["users" if name == "quota" else "cosine"]
        lists = reco.similar("memberships.csv", f"{folder}/lists", top=3, **compared)
        options = options | {"lists": lists}
    source = "edges.csv" if job == "suggest" else "memberships.csv"
    table = getattr(reco, job)(source, out, **{"top": 3} | options).to_arrow()
    return [table.column_names, *(list(row.values()) for row in table.to_pylist())]


def _split_and_evaluate(options, folder):
    train, test = reco.split("memberships.csv", folder, **options)
    lists = reco.similar(train, f"{folder}/lists", measure="cosine")
    figures = reco.recommend(train, f"{folder}/out", lists=lists, top=3).evaluate(test)
    pairs = sorted([row["user_id"], row["cause_id"]] for row in pq.read_table(test).to_pylist())
    names = ["recall", "ndcg", "precision", "hit_rate", "coverage"]
    sides = [[side[name] for name in names] for side in (figures, figures["baseline"])]
    return [*pairs, [pq.read_metadata(train).num_rows], *sides]


if __name__ == "__main__":
    recorded = []
    for case in CASES:
        with tempfile.TemporaryDirectory() as folder:
            recorded.append(f"{json.dumps(case)}: {json.dumps(rows_of(case, folder))}")
    print("{\n" + ",\n".join(recorded) + "\n}")

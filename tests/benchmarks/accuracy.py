"""The accuracy of each measure on public hold-outs, through `similar`, `recommend` and `evaluate`.

Run it as `python -m tests.benchmarks.accuracy FOLDER...`, each with train.parquet and test.parquet.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.figures import markdown

_PLAIN = ["common", "confidence", "jaccard", "dice", "cosine", "overlap", "lift", "llr", "rp3beta"]

# The flags of `reco similar`, then those of `reco recommend`.
METHODS = [
    *((f"--measure {measure}", "") for measure in _PLAIN),
    ("--measure cosine --shrink 20", ""),
    ("--measure cosine", "--normalize"),
    ("--measure jaccard --shrink 93 --top 612", ""),
    ("--measure rp3beta --alpha 0.566 --beta 0.001 --top 777", "--normalize"),
]
_SHOWN = {"recall": "Recall", "ndcg": "NDCG", "hit_rate": "Hit rate", "coverage": "Coverage"}


def reco(*arguments) -> str:
    command = [sys.executable, "-m", "reco", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def measure(folder: Path, similar: str, recommend: str, at: int) -> dict:
    train, test = folder / "train.parquet", folder / "test.parquet"
    with tempfile.TemporaryDirectory() as work:
        lists, out = Path(work, "lists"), Path(work, "out")
        reco("similar", train, "-o", lists, *similar.split())
        reco("recommend", train, "--lists", lists, "-o", out, "--top", at, *recommend.split())
        return json.loads(reco("evaluate", out, "--test", test, "--at", at, "--json"))


def table(folder: Path, methods: list[tuple[str, str]], at: int) -> str:
    rows = []
    for flags in methods:
        figures = measure(folder, *flags, at)
        rows.append([*(f and f"`{f}`" for f in flags), *(f"{figures[n]:.4f}" for n in _SHOWN)])
    rows.append(["Most popular", "", *(f"{figures['baseline'][n]:.4f}" for n in _SHOWN)])
    return markdown(["`similar`", "`recommend`", *(f"{n}@{at}" for n in _SHOWN.values())], rows)


def main(arguments=None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--at", type=int, default=20)
    options = parser.parse_args(arguments)
    for folder in options.folders:
        print(f"### {folder.name}\n\n{table(folder, METHODS, options.at)}\n", flush=True)


if __name__ == "__main__":
    main()

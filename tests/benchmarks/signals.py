"""The time and memory of the signals, the rules and `fit` on generated data, in one run each.

They have no peer, so each stands beside the plain job on the same rows. Later cases need earlier
ones: `recommend` and `caps` add up the lists of `small-cosine`, and `model` uses those of `fit`.
"""

import shutil
import sys

import reco
from tests.benchmarks import figures
from tests.benchmarks.figures import gigabytes, markdown, seconds
from tests.benchmarks.measure import measure
from tests.benchmarks.workloads import Workloads

_AFTER, _CAPS = "--measure after --time-column time", "--at-most parent=1 --at-most category=2"
CASES = {
    "cosine": "similar {scale-0.1-timed} --measure cosine",
    "after": "similar {scale-0.1-timed} " + _AFTER,
    "small-after": "similar {scale-0.01-timed} " + _AFTER,
    "content": "similar {titles} --measure content --features title,brand",
    "small-cosine": "similar {scale-0.01} --measure cosine",
    "recommend": "recommend {scale-0.01} --lists {small-cosine}",
    "caps": "recommend {scale-0.01} --lists {small-cosine} --items {scale-0.01-items} " + _CAPS,
    "fit": "fit {scale-0.01-timed} --time-column time",
    "model": "recommend {scale-0.01-timed} --model {fit} --active-since 2024-12-30",
}


def main(arguments=None) -> None:
    parser = figures.argument_parser(__doc__)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=CASES)
    given = parser.parse_args(arguments)
    workloads = Workloads(given.data, given.fraction)

    def path(name):
        return given.data / f"signals-{name}" if name in CASES else workloads.path(name)

    for name in given.cases:
        words = [path(word[1:-1]) if word[0] == "{" else word for word in CASES[name].split()]
        shutil.rmtree(path(name), ignore_errors=True)
        command = [sys.executable, "-m", "reco", *words, "-o", path(name), "--memory", "4GB"]
        usage, result = measure(command, watch_memory=True), reco.open(path(name))
        found = {"seconds": usage.seconds, "peak_bytes": usage.peak_bytes, **result.counts}
        found["stages"] = result._folder.manifest.seconds
        cases = figures.save(given.data, given.fraction, "signals", name, found)
    rows = [
        [
            name,
            f"{c['rows_read']:,}",
            f"{c['lists']:,}",
            seconds(c["seconds"]),
            gigabytes(c["peak_bytes"]),
        ]
        for name, c in cases.items()
    ]
    print(markdown(["Case", "Rows read", "Lists", "Time", "Peak"], rows))


if __name__ == "__main__":
    main()

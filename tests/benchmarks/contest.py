"""Run whole processes in turn, and hold them to the same answer."""

import json
import math
import statistics
import sys
import tempfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from reco.progress import say
from tests.benchmarks.measure import Usage, measure
from tests.benchmarks.peers import RP3BETA
from tests.benchmarks.workloads import parquet_files

TOP = 100
_MEASURE_FLAGS = {
    "rp3beta": ["--measure", "rp3beta", "--alpha", RP3BETA[0], "--beta", RP3BETA[1]],
    "weighted-cosine": ["--measure", "cosine", "--weight-column", "weight"],
}
_FLOAT32_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Answer:
    """What can be compared between two results, though they may break ties differently."""

    rows: int
    # A sum's last bit depends on where the parts are cut, so equality rests on the checksum.
    score_sum: float = field(compare=False)
    placed_score_sum: float = field(compare=False)
    """Each score weighted by its row's id and rank, so that a score in the wrong place shows."""
    checksum: str
    """Of every value in order. Only two runs of reco can be expected to share it."""

    @classmethod
    def read(cls, out: Path) -> "Answer":
        rows, score_sum, placed_score_sum, checksums = 0, 0.0, 0.0, {}
        for part in parquet_files(out / "lists"):
            table = pq.read_table(part)
            columns = {name: _as_numbers(table[name]) for name in table.column_names}
            scores = columns["score"].astype(np.float64)
            rows += len(table)
            score_sum += scores.sum()
            row_ids = columns[table.column_names[0]]
            placed_score_sum += (scores * (1 + row_ids % 997) / columns["rank"]).sum()
            for name, values in columns.items():
                checksums[name] = zlib.crc32(values, checksums.get(name, 0))
        checksum = zlib.crc32(json.dumps(checksums).encode())
        return cls(rows, float(score_sum), float(placed_score_sum), f"{checksum:08x}")

    def agrees_with(self, other: "Answer") -> bool:
        return self.rows == other.rows and all(
            math.isclose(getattr(self, name), getattr(other, name), rel_tol=_FLOAT32_TOLERANCE)
            for name in ("score_sum", "placed_score_sum")
        )


def _as_numbers(column: pa.ChunkedArray) -> np.ndarray:
    """The text ids of the workloads are five characters and a number."""
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        column = pc.binary_slice(column.cast(pa.binary()), 5, 99).cast(pa.int64())
    return column.to_numpy()


@dataclass(frozen=True)
class Run:
    usage: Usage
    answer: Answer
    manifest: dict


@dataclass
class Contender:
    name: str
    command: Callable[[Path], Sequence[object]]
    """From the output folder to the command line."""
    environment: Mapping[str, str] = field(default_factory=dict)
    runs: list[Run] = field(default_factory=list)

    def run(self, folder: Path, *, watch_memory=False, check=None) -> None:
        """Run once into a fresh folder inside `folder`. `check` sees the result before it goes."""
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix="run-") as temporary:
            out = Path(temporary, "out")
            usage = measure(
                self.command(out), watch_memory=watch_memory, environment=self.environment
            )
            times = f"{usage.seconds:.2f} s, {usage.cpu_seconds:.2f} s of CPU"
            say(f"  {self.name}: {times}{' (memory watched)' * watch_memory}")
            if check:
                check(out)
            manifest = out / "manifest.json"
            content = json.loads(manifest.read_text()) if manifest.exists() else {}
            self.runs.append(Run(usage, Answer.read(out), content))

    @property
    def timed_runs(self) -> list[Run]:
        """The undisturbed runs, if there are any."""
        return [run for run in self.runs if run.usage.peak_bytes is None] or self.runs

    @property
    def seconds(self) -> float:
        return statistics.median(run.usage.seconds for run in self.timed_runs)

    def figures(self) -> dict:
        runs = sorted(self.timed_runs, key=lambda run: run.usage.seconds)
        middle = runs[len(runs) // 2]
        return {
            "seconds": self.seconds,
            "cpu_seconds": statistics.median(run.usage.cpu_seconds for run in runs),
            "peak_bytes": max(run.usage.peak_bytes or 0 for run in self.runs),
            "timed_runs": len(runs),
            "stages": middle.manifest.get("seconds", {}),
            "counts": middle.manifest.get("counts", {}),
            "answer": asdict(middle.answer),
            "runs": [asdict(run.usage) for run in self.runs],
        }


def reco_similar(name: str, source: Path, measure: str, *flags: object) -> Contender:
    command = [sys.executable, "-m", "reco", "similar", source, "--top", TOP]
    command += _MEASURE_FLAGS.get(measure, ["--measure", measure])
    return Contender(name, lambda out: [*command, *flags, "-o", out])


def peer(name: str, source: Path, measure: str, python: object = sys.executable) -> Contender:
    module = f"tests.benchmarks.peers.with_{name}"
    return Contender(name, lambda out: [python, "-m", module, source, out, measure, TOP])


def alternate(contenders: Sequence[Contender], runs: int, folder: Path) -> None:
    for _ in range(runs):
        for contender in contenders:
            contender.run(folder)


def require_same(contenders: Sequence[Contender], same=Answer.__eq__) -> None:
    first = contenders[0]
    for contender in contenders:
        for run in contender.runs:
            if not same(run.answer, first.runs[0].answer):
                raise AssertionError(
                    f"{contender.name} gave {run.answer}, "
                    f"but {first.name} gave {first.runs[0].answer}."
                )

"""The benchmarks' inputs. Each is made once in the data folder and then reused."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

import reco
from tests.benchmarks.dense import dense_ratings

REFERENCE_FILES = {"gowalla": "gowalla/train.parquet", "twitter": "twitter/follows.parquet"}
_SMALLEST_SCALE = 0.00001


@dataclass(frozen=True)
class Workloads:
    folder: Path
    fraction: float = 1
    """Shrinks every generated workload, to try a benchmark out."""

    def path(self, name: str) -> Path:
        """scale-F (-uuid, -csv, -text, -weighted, -events, -timed, -items), dense, titles,
        gowalla, twitter.
        """
        if name in REFERENCE_FILES:
            if not os.environ.get("RECO_REFERENCE_DATA"):
                raise SystemExit(f"Set RECO_REFERENCE_DATA to the folder that holds {name}/.")
            return Path(os.environ["RECO_REFERENCE_DATA"], REFERENCE_FILES[name]).resolve()
        path = self.folder / (name if self.fraction == 1 else f"{name}-x{self.fraction}")
        match name.split("-"):
            case ["dense"]:
                return _made_once(path, partial(_write_dense, self.fraction))
            case ["titles"]:
                return _made_once(path, partial(_write_titles, int(1_000_000 * self.fraction)))
            case ["scale", scale, "timed"]:
                return _made_once(path, partial(_write_with_times, self.path(f"scale-{scale}")))
            case ["scale", scale]:
                reco.generate(path, scale=max(float(scale) * self.fraction, _SMALLEST_SCALE))
                return path
            case ["scale", scale, "uuid"]:
                return _made_once(path, partial(_write_with_uuids, self.path(f"scale-{scale}")))
            case ["scale", scale, "csv"]:
                return _made_once(path, partial(_write_csv, self.path(f"scale-{scale}")))
            case ["scale", scale, "text"]:
                write = partial(_write_text_ids, self.path(f"scale-{scale}"))
                return _made_once(path, write) / "memberships.csv"
            case ["scale", scale, "weighted"]:
                return _made_once(path, partial(_write_with_weights, self.path(f"scale-{scale}")))
            case ["scale", scale, "events"]:
                return _made_once(path, partial(_write_with_events, self.path(f"scale-{scale}")))
            case ["scale", scale, "items"]:
                return _made_once(path, partial(_write_items, self.path(f"scale-{scale}")))
        raise SystemExit(f"Unknown workload {name!r}. Choose {self.path.__doc__}")

    def lists(self, name: str, top: int) -> Path:
        """The cosine lists of a workload."""
        path = self.folder / f"lists-{name}-x{self.fraction}"
        if not (path / "manifest.json").exists():
            reco.similar(self.path(name), path, measure="cosine", top=top)
        return path


def parquet_files(path: Path) -> list[Path]:
    return sorted(path.glob("*.parquet")) if path.is_dir() else [path]


def _made_once(path: Path, write: Callable[[Path], None]) -> Path:
    if not path.exists():
        unfinished = path.with_name(f"{path.name}.unfinished")
        unfinished.mkdir(parents=True, exist_ok=True)
        write(unfinished)
        unfinished.rename(path)
    return path


def _write_dense(fraction: float, folder: Path) -> None:
    pq.write_table(dense_ratings(fraction), folder / "ratings.parquet")


def _write_csv(source: Path, folder: Path) -> None:
    """One file without a header, as a database dumps it."""
    options = pyarrow.csv.WriteOptions(include_header=False)
    with open(folder / "memberships.csv", "wb") as file:
        for part in parquet_files(source):
            pyarrow.csv.write_csv(pq.read_table(part), file, options)


def _write_text_ids(source: Path, folder: Path) -> None:
    """One file with a header, and ids such as user-1234567 and item-12345."""
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    with open(folder / "memberships.csv", "wb") as file:
        file.write(b"user_id,cause_id\n")
        for table in map(pq.read_table, parquet_files(source)):
            columns = {
                noun: pc.binary_join_element_wise(noun, table[name].cast(pa.string()), "-")
                for noun, name in (("user", "user_id"), ("item", "cause_id"))
            }
            pyarrow.csv.write_csv(pa.table(columns), file, options)


def _write_with_events(source: Path, folder: Path) -> None:
    """One row in ten is a purchase, and the others are views."""
    for part in parquet_files(source):
        table = pq.read_table(part)
        is_purchase = _scrambled(np.arange(len(table), dtype=np.uint64)) % 10 == 0
        events = pa.array(["view", "purchase"]).take(is_purchase.astype(np.int8))
        pq.write_table(table.append_column("event", events), folder / part.name)


def _write_items(source: Path, folder: Path) -> None:
    """The catalogue of `source`, in 50 categories, and with about four items to a parent."""
    seen = [pq.read_table(part)["cause_id"].unique() for part in parquet_files(source)]
    causes = pa.chunked_array(seen).unique().to_numpy()
    categories = _scrambled(causes.astype(np.uint64)) % 50
    columns = {
        "cause_id": causes,
        "category": categories,
        "parent": causes.argsort().argsort() // 4,
    }
    pq.write_table(pa.table(columns), folder / "items.parquet")


def _write_with_times(source: Path, folder: Path) -> None:
    """Each row is at a random second of 2024."""
    random = np.random.default_rng(0)
    for part in parquet_files(source):
        table = pq.read_table(part)
        times = np.datetime64("2024-01-01", "s") + random.integers(366 * 86400, size=len(table))
        pq.write_table(table.append_column("time", pa.array(times)), folder / part.name)


def _write_titles(items: int, folder: Path) -> None:
    """Titles of eight words from 200,000, by Zipf's law, and one of 5,000 brands."""
    random = np.random.default_rng(0)

    def words(count, vocabulary):
        ranks = (vocabulary ** random.random(count)).astype(np.int64)
        return pc.binary_join_element_wise("w", pa.array(ranks).cast(pa.string()), "")

    titles = pc.binary_join_element_wise(*(words(items, 200_000) for _ in range(8)), " ")
    columns = {"id": np.arange(items), "title": titles, "brand": words(items, 5_000)}
    pq.write_table(pa.table(columns), folder / "titles.parquet")


def _write_with_uuids(source: Path, folder: Path) -> None:
    for part in parquet_files(source):
        table = pq.read_table(part)
        uuids = uuid_texts(table["user_id"].to_numpy())
        pq.write_table(table.set_column(0, "user_id", uuids), folder / part.name)


def _write_with_weights(source: Path, folder: Path) -> None:
    """Quantities in a column `weight`: half are 1, and a few are in the hundreds."""
    random = np.random.default_rng(0)
    for part in parquet_files(source):
        table = pq.read_table(part)
        weights = np.ceil(random.lognormal(size=len(table))).astype(np.int32)
        pq.write_table(table.append_column("weight", pa.array(weights)), folder / part.name)


def uuid_texts(ids):
    """A different random-looking UUID, as 36 characters, for each different integer."""
    first_half = _scrambled(ids.astype(np.uint64))
    raw = np.column_stack([first_half, _scrambled(first_half)]).tobytes()
    digits = np.frombuffer(raw.hex().encode(), np.uint8).reshape(-1, 32)
    texts = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1))
    return pa.array(texts.view("S36").ravel(), pa.binary(36)).cast(pa.string())


def _scrambled(values):
    """One to one, as multiplying by an odd number and folding the high bits down both are."""
    for _ in range(3):
        values = values * np.uint64(0x9E3779B97F4A7C15)
        values ^= values >> np.uint64(31)
    return values

"""Which causes may be listed, from the files that the options name. Neither is held whole."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.config.rules import ListingRules
from reco.errors import InputError
from reco.inputs.items import ItemBatch, item_batches
from reco.inputs.tables import id_batches
from reco.kernels.allowed import Allowed
from reco.progress import say, warn
from reco.storage import files, keys
from reco.storage.buffers import to_numpy
from reco.types import Array, IdType, Keys, Mask

_CHUNK_BYTES = 8 << 20


@dataclass(frozen=True)
class Rules:
    """A job's rules, with the version of their files that it records."""

    settings: ListingRules
    files: dict[str, str]
    """The absolute location of each, by its option."""
    fingerprints: list[str]

    @classmethod
    def open(cls, settings: ListingRules) -> "Rules":
        named = {"exclude": settings.exclude, "items": settings.items}
        uris = {name: files.absolute(location) for name, location in named.items() if location}
        return cls(settings, uris, [_fingerprint(name, uri) for name, uri in uris.items()])

    @property
    def recorded(self) -> dict[str, str]:
        return {name: files.shown(uri) for name, uri in self.files.items()}

    def allowed(self, catalogue: Keys, id_type: IdType, id_column: str) -> Allowed:
        """`id_column` is the input's own name for these ids, which the files may use too."""
        try:
            return _allowed(self.settings, catalogue, id_type, id_column)
        finally:
            for (name, uri), recorded in zip(self.files.items(), self.fingerprints, strict=True):
                if _fingerprint(name, uri) != recorded:
                    raise InputError(
                        f"--{name}: {files.shown(uri)} changed during the run. "
                        "Run again once it is at rest."
                    )


def _fingerprint(name: str, uri: str) -> str:
    """By content, so that an export that is written again unchanged causes no new run."""
    if not (entries := files.list_files(uri)):
        raise InputError(f"--{name}: {files.shown(uri)} does not exist.")
    return f"{files.checksum(_chunks(entries)):08x}"


def _chunks(entries: list[files.Entry]) -> Iterator[bytes]:
    for entry in entries:
        with files.open_file(entry.uri) as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk


def _allowed(settings: ListingRules, catalogue: Keys, id_type: IdType, id_column: str) -> Allowed:
    listable = np.ones(len(catalogue), bool)
    if settings.exclude:
        given = id_batches(
            settings.exclude, id_type, lambda _: catalogue, settings.encoding, id_column
        )
        for batch in given:
            listable &= ~keys.is_among(catalogue, batch)
        say(f"Excluding {np.count_nonzero(~listable):,} of the input's ids from the lists.")
    if not settings.items:
        return Allowed(listable)

    same, different = (getattr(settings, name, None) or [] for name in ("same", "different"))
    items = _Items(catalogue, id_type)
    for rows in item_batches(
        settings.items,
        id_type,
        only=settings.only or [],
        same=same,
        different=different,
        held=lambda _: catalogue,
        encoding=settings.encoding,
        heading=id_column,
    ):
        items.add(rows)
    items.report(settings.only or [], [*same, *different])
    listable &= items.allowed
    for name in [*same, *different]:
        listable &= items.groups[name] >= 0
    combined = _combined([items.groups[name] for name in same]) if same else None
    return Allowed(listable, combined, tuple(items.groups[name] for name in different))


class _Items:
    """What `--items` says of each cause in the catalogue."""

    def __init__(self, catalogue: Keys, id_type: IdType) -> None:
        self._catalogue, self._id_type = catalogue, id_type
        self._present: Mask = np.zeros(len(catalogue), bool)
        self._values: dict[str, pa.Array] = defaultdict(lambda: pa.nulls(0, pa.large_string()))
        self.allowed: Mask = np.zeros(len(catalogue), bool)
        self.groups: dict[str, Array] = defaultdict(lambda: np.full(len(catalogue), -1, np.int32))
        """For each column, the position of each cause's value in `_values`, or −1."""

    def add(self, batch: ItemBatch) -> None:
        places = _places(batch.keys, self._catalogue)
        rows = np.flatnonzero(places >= 0)
        causes = places.take(rows)
        self.allowed[causes] = batch.allowed.take(rows)
        for column, texts in batch.attributes.items():
            texts = keys.take(texts, rows).cast(pa.large_string())
            known = pa.chunked_array([self._values[column], texts.drop_null()]).unique()
            self._values[column] = known
            self._record(self.groups[column], causes, _places(texts, known))
        self._present[causes] = True

    def _record(self, by_cause: Array, causes: Array, values: Array) -> None:
        is_new = ~self._present.take(causes)
        by_cause[causes[is_new]] = values[is_new]
        if len(differing := causes[by_cause.take(causes) != values]):
            [name] = keys.names(self._catalogue, differing[:1], self._id_type)
            raise InputError(f"--items has two differing rows for the id {name!r}. Keep one.")

    def report(self, only: list[str], grouping: list[str]) -> None:
        total = f"of the input's {len(self._catalogue):,} ids"
        if lacking := np.count_nonzero(~self._present):
            warn(f"--items lacks {lacking:,} {total}, which therefore fail every rule.")
        if only:
            failing = np.count_nonzero(self._present & ~self.allowed)
            say(f"--only {' and '.join(only)} keeps {failing:,} {total} out of the lists.")
        for column in dict.fromkeys(grouping):
            if empty := np.count_nonzero(self._present & (self.groups[column] < 0)):
                warn(
                    f"{empty:,} {total} have no {column!r} in --items, so they get no "
                    "list and are in none. To keep one, give it a value of its own, such as its id."
                )


def _places(values: pa.Array, known: pa.Array) -> Array:
    """Each value's position in `known`, or −1."""
    found = pc.index_in(values, value_set=known)
    return np.where(to_numpy(found.is_valid()), to_numpy(found), -1)


def _combined(columns: list[Array]) -> Array:
    """One group for each combination of these groups, and −1 where any is missing."""
    groups = np.stack(columns, axis=1)
    combinations = np.unique(groups, axis=0, return_inverse=True)[1].ravel()
    return np.where((groups >= 0).all(axis=1), combinations, -1).astype(np.int32)

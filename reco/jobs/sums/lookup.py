"""Matching ids that come from different places."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.jobs import keys
from reco.jobs.scan import Scan
from reco.kernels.lacking import places_in
from reco.kernels.ragged import Array
from reco.storage import ids
from reco.storage.buffers import from_numpy, to_numpy

Key = int | bytes


def positions(ascending: Any, wanted: Any) -> Array:
    """Where each wanted key is among the `ascending` ones, or −1."""
    if keys.is_integer(ascending):
        return places_in(to_numpy(ascending), to_numpy(wanted))
    found = pc.index_in(wanted, value_set=ascending)
    return np.where(to_numpy(found.is_valid()), to_numpy(found).astype(np.int64), -1)


def union(arrays: Sequence[Any]) -> Any:
    return keys.ascending(keys.distinct(pa.concat_arrays(arrays)))


def take_or_null(array: Any, places: Array) -> Any:
    """The values at `places`, with a null for each −1."""
    missing = places < 0
    if not missing.any():
        return keys.take(array, places)
    buffers = [from_numpy(~missing).buffers()[1], pa.py_buffer(places.astype(np.int64))]
    return array.take(pa.Array.from_buffers(pa.int64(), len(places), buffers))


def retyped(scanned: Scan, id_types: dict[str, Any]) -> Scan:
    """The scan as if its ids had been of these types, by role, which hold all of its own."""
    if id_types == scanned.id_types:
        return scanned

    def converted(array: Any, role: str) -> Any:
        own_ids = ids.from_keys(array, scanned.id_types[role])
        return keys.ascending(ids.to_keys(own_ids, id_types[role]))

    return replace(
        scanned,
        id_types=id_types,
        catalogue=converted(scanned.catalogue, scanned.roles.catalogued),
        sample=converted(scanned.sample, scanned.roles.sharded),
        runs=[],
    )

"""Matching ids that come from different places."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from reco.jobs import keys
from reco.jobs.scan import Scan
from reco.kernels.lacking import places_in
from reco.storage import ids
from reco.storage.buffers import from_numpy, to_numpy
from reco.types import Array

Key = int | bytes


def positions(known: Any, wanted: Any) -> Array:
    """Where each wanted key is among the known, or −1. Both are distinct and ascend."""
    if keys.is_integer(known):
        return places_in(to_numpy(known), to_numpy(wanted))
    import pyarrow.compute as pc

    places = np.full(len(wanted), -1)
    among = overlap(known, wanted)
    found = pc.index_in(known[among], value_set=wanted)
    matches = np.flatnonzero(to_numpy(found.is_valid()))
    places[to_numpy(found).take(matches)] = matches + among.start
    return places


def overlap(some: Any, others: Any) -> slice:
    """Those of `some` keys that lie between the ends of the `others`. Both ascend."""
    if not len(others):
        return slice(0, 0)
    begin = keys.count_below(some, others[0].as_py(), or_equal=False)
    return slice(begin, keys.count_below(some, others[-1].as_py(), or_equal=True))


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

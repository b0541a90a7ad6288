"""The keys that the scan's tasks found, merged into one catalogue and one sample."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from reco.engine.stages import Run
from reco.errors import InputError
from reco.storage import files, ids, keys
from reco.storage.array_files import ArrayFile, write_arrays
from reco.types import IdType, Keys

MAX_CATALOGUE = 100_000_000
_WAITING_BYTES = 16_000_000
_MOST_FOR_THE_DRIVER = 16


class DistinctKeys:
    """The distinct keys of many arrays, merged whenever those waiting outweigh the rest."""

    def __init__(self) -> None:
        self._arrays: list[Keys] = []
        self._waiting_bytes = 0

    def add(self, array: Keys) -> None:
        self._arrays.append(array)
        self._waiting_bytes += array.nbytes
        if self._waiting_bytes > self._arrays[0].nbytes + _WAITING_BYTES:
            self.merged()

    def merged(self) -> Keys:
        self._arrays, self._waiting_bytes = [keys.distinct(pa.chunked_array(self._arrays))], 0
        if len(self._arrays[0]) > MAX_CATALOGUE:
            raise InputError(
                f"The input has more than {MAX_CATALOGUE:,} distinct ids to compare, which is the "
                "limit. Check that --user-column and --item-column are the right way round."
            )
        return self._arrays[0]


@dataclass(frozen=True)
class FoundKeys:
    """Distinct catalogued keys and a sample of sharded ones, for each id type they were read as."""

    file: files.Stored
    catalogued_types: list[str]
    sharded_types: list[str]

    @classmethod
    def write(
        cls, uri: str, catalogues: Mapping[str, DistinctKeys], samples: Mapping[str, list[Keys]]
    ) -> "FoundKeys":
        arrays = {f"catalogue {name}": each.merged() for name, each in catalogues.items()}
        arrays |= {f"sample {name}": pa.concat_arrays(each) for name, each in samples.items()}
        return cls(write_arrays(uri, arrays), list(catalogues), list(samples))


def merged_keys(
    run: Run, found: Sequence[FoundKeys], catalogued: IdType, sharded: IdType
) -> tuple[Keys, Keys]:
    """The catalogue and the sample, ascending, as keys of these types.

    Every task finds most of the catalogue, so many tasks' keys are first merged on the workers.
    """
    found = [each for each in found if each.catalogued_types]
    if len(found) > _MOST_FOR_THE_DRIVER:
        step = math.isqrt(len(found))
        groups = [found[begin : begin + step] for begin in range(0, len(found), step)]
        found = run.map("catalogue", partial(_write_merged, catalogued, sharded), groups)
    catalogue, samples = _read(found, catalogued, sharded)
    return keys.ascending(catalogue.merged()), keys.ascending(pa.concat_arrays(samples))


def _write_merged(
    catalogued: IdType, sharded: IdType, found: Sequence[FoundKeys], uri: str
) -> FoundKeys:
    catalogue, samples = _read(found, catalogued, sharded)
    names = ids.type_name(catalogued), ids.type_name(sharded)
    return FoundKeys.write(uri, {names[0]: catalogue}, {names[1]: samples})


def _read(
    found: Sequence[FoundKeys], catalogued: IdType, sharded: IdType
) -> tuple[DistinctKeys, list[Keys]]:
    catalogue, samples = DistinctKeys(), []
    for each in found:
        file = ArrayFile(each.file.uri)
        for name in each.catalogued_types:
            catalogue.add(_retyped(file.read_keys(f"catalogue {name}"), name, catalogued))
        samples += [_retyped(file.read_keys(f"sample {n}"), n, sharded) for n in each.sharded_types]
    return catalogue, samples


def _retyped(found: Keys, type_name: str, id_type: IdType) -> Keys:
    """Keys that were read as the named type, as keys of the whole column's."""
    own_type = ids.type_named(type_name)
    return found if own_type == id_type else ids.to_keys(ids.from_keys(found, own_type), id_type)

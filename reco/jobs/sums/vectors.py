"""`--factors`: users' and causes' vectors that were trained elsewhere."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from reco.config.reading import TextFormat
from reco.engine.workspace import digest
from reco.errors import InputError
from reco.inputs.columns import Column
from reco.inputs.id_types import seen, settle
from reco.inputs.source import Input, Piece, open_input
from reco.inputs.tables import read_table
from reco.jobs import keys
from reco.jobs.sums.side_inputs import Columns
from reco.storage import files, ids
from reco.storage.buffers import to_numpy, whole
from reco.types import Array

_BATCH_ROWS = 1 << 15
_LARGEST_VALUE = 1e100
_COLUMNS = (
    Column("id", "id", None, None, 1, "--factors"),
    Column("vector", "vector", None, None, 2, "--factors"),
)


@dataclass(frozen=True)
class VectorRows:
    piece: Piece
    width: int

    @property
    def label(self) -> str:
        return f"reading {files.shown(self.piece.uris[0])}"

    def read(self, id_types: dict[str, Any]) -> Iterator[tuple[Any, Columns]]:
        for batch in self.piece.read(_BATCH_ROWS):
            if not batch.rows:
                continue
            vectors, id_type = _as_matrix(batch.arrays["vector"]), id_types["user"]
            if vectors.shape[1] != self.width:
                raise InputError(
                    f"--factors: the users' vectors have {vectors.shape[1]} values, and the "
                    f"causes' have {self.width}. Both need the same number."
                )
            if ids.common_type([settle([seen(batch, "id")]), id_type]) != id_type:
                raise InputError(
                    "--factors: the users' ids are of several types. Save them as one."
                )
            yield ids.to_keys(batch.arrays["id"], id_type), {"vector": vectors}


@dataclass(frozen=True)
class Factors:
    """The causes' vectors are read whole, and the users' in pieces."""

    users: Input
    causes: Any
    fingerprint: str
    id_types: dict[str, Any]

    @classmethod
    def open(cls, location: str) -> "Factors":
        uris = [files.join(files.absolute(location), f"{n}.parquet") for n in ("users", "causes")]
        try:
            users, causes = (open_input(uri, _COLUMNS, TextFormat()) for uri in uris)
        except InputError as error:
            raise InputError(
                f"{error} --factors needs a folder with users.parquet and causes.parquet, each "
                "with an id and then a list of floats in every row."
            ) from None
        table = read_table(uris[1], _COLUMNS, TextFormat())
        batches = (b for piece in users.pieces for b in piece.read(_BATCH_ROWS) if b.rows)
        if not len(table) or (first := next(batches, None)) is None:
            raise InputError(f"--factors: one of the files in {files.shown(location)} has no ids.")
        id_types = {"user": settle([seen(first, "id")]), "item": table["id"].type}
        return cls(users, table, digest(users.fingerprint, causes.fingerprint), id_types)

    @property
    def width(self) -> int:
        return int(self.causes["vector"].type.list_size)

    def sources(self, lists_of: str | None) -> list[VectorRows]:
        return [VectorRows(piece, self.width) for piece in self.users.pieces]

    def cause_vectors(self, id_type: Any) -> tuple[Any, Array]:
        """The causes' keys, ascending, and their vectors as float64."""
        given = ids.to_keys(self.causes["id"], id_type)
        ascending = keys.ascending(keys.distinct(given))
        places = keys.indexes_in(ascending, [given])
        refuse_repeats(ascending, np.bincount(places), id_type, "causes.parquet")
        vectors = np.empty((len(given), self.width))
        vectors[places] = _as_matrix(whole(self.causes["vector"]))
        return ascending, vectors


def refuse_repeats(owners: Any, counts: Array, id_type: Any, name: str) -> None:
    if len(repeated := np.flatnonzero(counts > 1)):
        [text] = keys.names(owners, repeated[:1], id_type)
        raise InputError(
            f"--factors: {name} has {counts[repeated[0]]} vectors for the id {text!r}. Keep one."
        )


def _as_matrix(vectors: Any) -> Array:
    matrix = to_numpy(vectors.flatten()).reshape(len(vectors), -1)
    if (largest := float(np.abs(matrix).max())) > _LARGEST_VALUE:
        raise InputError(
            f"--factors: a vector holds {largest:g}, and the most is {_LARGEST_VALUE:g}. "
            "Scale the vectors down."
        )
    return matrix

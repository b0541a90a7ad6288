"""An input as a stream of tables of keys, read in this process as often as needed."""

from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from reco.errors import InputError
from reco.inputs.batches import Observations
from reco.inputs.source import Input, Piece
from reco.limits import limits
from reco.storage import ids
from reco.types import IdType, Keys

ID_ROLES = ("user", "item")

Arrays = dict[str, pa.Array]


def other_role(role: str) -> str:
    return "item" if role == "user" else "user"


def reversed_edges(arrays: Arrays) -> Arrays:
    return arrays | {role: arrays[other_role(role)] for role in ID_ROLES}


def keys_as(array: pa.Array, id_type: IdType, column: str) -> Keys:
    """The keys that ids from the input's `column` have in a result whose ids are `id_type`."""
    try:
        if ids.is_numeric(array.type) or not ids.is_numeric(id_type):
            return ids.to_keys(array, id_type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        pass
    raise InputError(
        f"The input's column {column!r} holds {array.type}, and the result's ids are {id_type}. "
        "Give --source the input that the result was made from."
    )


class Rows:
    """Tables have the columns `user` and `item` as keys, and any other role as it was read."""

    def __init__(
        self, input: Input, id_types: Mapping[str, IdType], *, with_reverses: bool = False
    ) -> None:
        """`id_types` holds those that are known. The first reading settles the rest."""
        self.input = input
        self.id_types = dict(id_types)
        self.with_reverses = with_reverses
        self.observed = Observations()
        """What the last whole reading found."""

    def id_type(self, role: str) -> IdType:
        if role not in self.id_types:
            for _ in self._read_all():
                pass
        return self.id_types[role]

    def tables(self, piece: Piece) -> Iterator[pa.Table]:
        return map(self._keyed, self._read(piece, Observations(())))

    def matching(self, role: str, keys: Keys) -> Iterator[pa.Table]:
        """The rows whose id in `role` is among `keys`."""

        def picked(arrays: Arrays) -> Arrays:
            wanted = pc.is_in(self._keys(arrays, role), value_set=keys)
            return {name: array.filter(wanted) for name, array in arrays.items()}

        found: Iterable[Arrays] = map(picked, self._read_all())
        if other_role(role) not in self.id_types:
            found = list(found)  # This reading settles the type that their keys depend on.
        return map(self._keyed, found)

    def _read_all(self) -> Iterator[Arrays]:
        observed = Observations(tuple(role for role in ID_ROLES if role not in self.id_types))
        for piece in self.input.pieces:
            yield from self._read(piece, observed)
        if not observed.rows:
            observed.warn()
            observed.refuse_empty()
        self.observed = observed
        self.id_types |= {role: observed.id_type(role) for role in observed.id_roles}

    def _read(self, piece: Piece, observed: Observations) -> Iterator[Arrays]:
        for batch in piece.read(limits().batch_rows):
            observed.add(batch)
            if batch.rows:
                yield batch.arrays
                if self.with_reverses:
                    yield batch.mirrored().arrays

    def _keyed(self, arrays: Arrays) -> pa.Table:
        return pa.table(arrays | {role: self._keys(arrays, role) for role in ID_ROLES})

    def _keys(self, arrays: Arrays, role: str) -> Keys:
        return keys_as(arrays[role], self.id_type(role), self.input.names[role])

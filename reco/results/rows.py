"""An input as a stream of tables of keys, read in this process as often as needed."""

from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from reco.errors import InputError
from reco.inputs.id_types import Seen, seen, settle
from reco.inputs.source import Input
from reco.limits import limits
from reco.storage import ids
from reco.types import IdType, Keys

ID_ROLES = ("user", "item")


def other_role(role: str) -> str:
    return "item" if role == "user" else "user"


class Rows:
    """Tables have the columns `user` and `item` as keys, and any other role as it was read."""

    def __init__(
        self, input: Input, id_types: Mapping[str, IdType], *, with_reverses: bool = False
    ) -> None:
        """`id_types` holds those that are known. The first reading settles the rest."""
        self.input = input
        self.skipped = 0
        self._types = dict(id_types)
        self._with_reverses = with_reverses

    def id_type(self, role: str) -> IdType:
        if role not in self._types:
            for _ in self._batches():
                pass
        return self._types[role]

    def tables(self) -> Iterator[pa.Table]:
        return map(self._keyed, self._batches())

    def matching(self, role: str, keys: Keys) -> Iterator[pa.Table]:
        """The rows whose id in `role` is among `keys`."""

        def picked(arrays: dict[str, pa.Array]) -> dict[str, pa.Array]:
            wanted = pc.is_in(self._keys(arrays[role], role), value_set=keys)
            return {name: array.filter(wanted) for name, array in arrays.items()}

        found: Iterable[dict[str, pa.Array]] = map(picked, self._batches())
        if other_role(role) not in self._types:
            found = list(found)  # This reading settles the type that their keys depend on.
        return map(self._keyed, found)

    def _batches(self) -> Iterator[dict[str, pa.Array]]:
        observed: dict[str, set[Seen]] = {r: set() for r in ID_ROLES if r not in self._types}
        rows = skipped = 0
        for piece in self.input.pieces:
            for batch in piece.read(limits().batch_rows):
                rows, skipped = rows + batch.rows, skipped + batch.skipped
                if not batch.rows:
                    continue
                for role, kinds in observed.items():
                    kinds.add(seen(batch, role))
                yield batch.arrays
                if self._with_reverses:
                    yield batch.arrays | {r: batch.arrays[other_role(r)] for r in ID_ROLES}
        if not rows:
            raise InputError(f"The input is empty: {skipped:,} rows, and none with both ids.")
        self.skipped = skipped
        self._types |= {role: settle(kinds) for role, kinds in observed.items()}

    def _keyed(self, arrays: dict[str, pa.Array]) -> pa.Table:
        return pa.table(arrays | {role: self._keys(arrays[role], role) for role in ID_ROLES})

    def _keys(self, array: pa.Array, role: str) -> Keys:
        id_type = self.id_type(role)
        try:
            if ids.is_numeric(array.type) or not ids.is_numeric(id_type):
                return ids.to_keys(array, id_type)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
        raise InputError(
            f"The input's column {self.input.names[role]!r} holds {array.type}, and the result's "
            f"ids are {id_type}. Give --source the input that the result was made from."
        )

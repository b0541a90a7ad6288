"""Read an input the way a job does, and return plain Python values."""

import json
import pickle
from dataclasses import dataclass

from reco.config.options import option
from reco.config.reading import MembershipFormat, RowFilter, column_option
from reco.inputs.batches import Observations
from reco.inputs.columns import columns_of
from reco.inputs.source import open_input
from reco.storage import ids


@dataclass(frozen=True, kw_only=True)
class Settings(MembershipFormat, RowFilter):
    weight_column: str | None = column_option("")
    now: str | None = option(None, "")
    events: tuple[str, ...] | None = option(None, "", parse=tuple)


def observed(batches):
    """Each batch as if from a task of its own. The warnings are printed."""
    records = []
    for batch in batches:
        (each := Observations()).add(batch)
        records.append(json.loads(json.dumps(each.to_json())))
    (merged := Observations.merged(records)).warn()
    return merged


class Read:
    def __init__(self, source, piece_rows=1000, batch_rows=1000, more=(), **options):
        settings = Settings(**options)
        self.input = open_input(source, [*columns_of(settings), *more], settings, piece_rows)
        pieces = pickle.loads(pickle.dumps(self.input.pieces))
        self.batches = [batch for piece in pieces for batch in piece.read(batch_rows)]
        assert all(batch.rows <= batch_rows for batch in self.batches)
        self.observed = observed(self.batches)
        self.skipped = self.observed.skipped
        self.user_type, self.users = self._column("user")
        self.item_type, self.items = self._column("item")
        self.rows = list(zip(self.users, self.items, strict=True))

    def values(self, role):
        return [value for batch in self.batches for value in batch.arrays[role].to_pylist()]

    def _column(self, role):
        id_type = self.observed.id_type(role)
        keys = [ids.to_keys(batch.arrays[role], id_type) for batch in self.batches]
        return id_type, [each for part in keys for each in ids.from_keys(part, id_type).to_pylist()]


def rows_of(source, **options):
    """The rows, which must not depend on how the input is cut."""
    rows = Read(source, **options).rows
    assert Read(source, piece_rows=1, batch_rows=1, **options).rows == rows
    assert Read(source, piece_rows=3, batch_rows=2, **options).rows == rows
    return rows

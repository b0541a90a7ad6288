"""Read an input the way a job does, and return plain Python values."""

import pickle

from reco.config.reading import MembershipFormat
from reco.inputs.columns import columns_of
from reco.inputs.id_types import seen, settle
from reco.inputs.source import open_input
from reco.storage import ids


class Read:
    def __init__(self, source, piece_rows=1000, batch_rows=1000, **options):
        settings = MembershipFormat(**options)
        self.input = open_input(source, columns_of(settings), settings, piece_rows)
        pieces = pickle.loads(pickle.dumps(self.input.pieces))
        self.batches = [batch for piece in pieces for batch in piece.read(batch_rows)]
        assert all(batch.rows <= batch_rows for batch in self.batches)
        self.skipped = sum(batch.skipped for batch in self.batches)
        self.user_type, self.users = self._column("user")
        self.item_type, self.items = self._column("item")
        self.rows = list(zip(self.users, self.items, strict=True))

    def _column(self, role):
        id_type = settle(seen(batch, role) for batch in self.batches)
        keys = [ids.to_keys(batch.arrays[role], id_type) for batch in self.batches]
        return id_type, [each for part in keys for each in ids.from_keys(part, id_type).to_pylist()]


def rows_of(source, **options):
    """The rows, which must not depend on how the input is cut."""
    rows = Read(source, **options).rows
    assert Read(source, piece_rows=1, batch_rows=1, **options).rows == rows
    assert Read(source, piece_rows=3, batch_rows=2, **options).rows == rows
    return rows

"""The lists to beat: best sellers, as models under the rules of the result that is measured."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from reco.engine.stages import Run
from reco.matrix.index import Index
from reco.matrix.popularity import popularity, users_after
from reco.matrix.rules import Rules
from reco.models.popular import Popular
from reco.models.protocol import Model
from reco.models.rules import Boosted
from reco.storage import ids, keys
from reco.types import IdType, Keys

_WEEK = 7 * 86400 * 1_000_000


def baselines(
    run: Run, train: Index, rules: Sequence[Rules], id_type: IdType, id_column: str
) -> dict[str, Model]:
    """By their keys in the figures. `id_type` and `id_column` are those of the listed ids.

    `train` holds the rows that pass the job's filters, by user if they have times. What a user has
    seen comes with their history, so only the rules about items are applied here.
    """
    counts = {"baseline": popularity(run, train)}
    if (newest := train.scanned.newest) is not None:
        counts["recent_baseline"] = users_after(run, train, newest - _WEEK)

    # The catalogue also has the test's ids, which may have turned numbers into text. The rules'
    # files, and ties, go by the result's own type.
    items = np.flatnonzero(train.sizes)
    own_catalogue, places = keys.encode(
        _as_keys_of(id_type, train, keys.take(train.catalogue, items))
    )
    listable, later = np.zeros(len(train.sizes)), np.zeros(len(train.sizes))
    listable[items], later[items] = 1, places / len(items)
    for each in rules:
        listable[items] *= each.allowed(own_catalogue, id_type, id_column).listable.take(places)
    # Counts are whole, so taking off less than 1 only breaks their ties: the lower id goes first.
    return {name: Boosted(Popular(users - later), listable) for name, users in counts.items()}


def _as_keys_of(id_type: IdType, train: Index, items: Keys) -> Keys:
    """Keys of the scan's catalogue that came from ids of `id_type`, as keys of that type."""
    if train.item_type == id_type:
        return items
    scanned = ids.from_keys(items, train.item_type)
    if ids.is_numeric(id_type) or ids.is_text(id_type):
        return ids.to_keys(scanned.cast(id_type), id_type)
    return pa.array([ids.parse_key(text, id_type) for text in scanned.to_pylist()], items.type)

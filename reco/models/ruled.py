"""Rules around a model. Each is a model itself, so it works with any other, batch or live."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pyarrow.compute as pc

from reco.config.rules import ListRules, cap_of
from reco.errors import InputError
from reco.kernels.by_row import first_of, is_in, joined, united
from reco.kernels.matrices import Csr, TopN
from reco.kernels.ragged import offsets_of, sum_by_row
from reco.kernels.walk import Cap, walk, within_caps
from reco.matrix.rule_files import Rules
from reco.matrix.side_inputs import RowsByOwner
from reco.models.protocol import Histories, Model, Reasons
from reco.storage import keys
from reco.storage.buffers import from_numpy, text_scalar
from reco.types import Array, IdType, Keys, Mask

_LARGEST_BOOST = 1e9
_PINNED = -2
"""The payload of a pinned entry."""


@dataclass(frozen=True)
class Boosted:
    """Multiplies each item's score by its factor before the cut. A factor of 0 rules it out."""

    model: Model
    factors: Array

    def best(self, histories: Histories, top: int, boosts: Array | None = None) -> TopN:
        factors = self.factors if boosts is None else self.factors * boosts
        return self.model.best(histories, top, factors)

    def reasons(self, histories: Histories, lists: TopN) -> Reasons:
        return self.model.reasons(histories, lists)


@dataclass(frozen=True)
class Pinned:
    """The `pins` come first, unless seen or ruled out. Each scores a little above the next."""

    model: Model
    pins: Array

    def best(self, histories: Histories, top: int, boosts: Array | None = None) -> TopN:
        pins = self.pins if boosts is None else self.pins[boosts.take(self.pins) > 0]
        users, places = len(histories), np.tile(np.arange(len(pins)), len(histories))
        every = Csr(np.arange(users + 1) * len(pins), pins.take(places))
        rest = self.model.best(replace(histories, seen=united(histories.seen, every)), top, boosts)
        firsts = np.append(np.abs(rest.scores), 0).take(offsets_of(rest.lengths)[:-1])
        steps = np.where(firsts * rest.lengths > 0, firsts, 1).repeat(len(pins))
        scores = steps * (1 + len(pins) - places)
        pinned = TopN(every.lengths, every.columns, scores, np.full(len(places), _PINNED))
        return first_of(joined(pinned.where(~is_in(every, histories.seen)), rest), top)

    def reasons(self, histories: Histories, lists: TopN) -> Reasons:
        reasons = self.model.reasons(histories, lists)
        if "reason" in reasons:
            is_pinned = from_numpy(lists.payload == _PINNED)
            reasons["reason"] = pc.if_else(is_pinned, text_scalar("pinned"), reasons["reason"])
        return reasons


class Skipped(Protocol):
    def of(self, wanted: Keys) -> RowsByOwner:
        """Each of these users' rows, with the column "item"."""


@dataclass(frozen=True)
class Walk:
    """`--skip`, `--seen-by` and `--at-most`: the rules that pass over entries of a ranking."""

    catalogue: Keys
    skipped: Skipped | None
    seen_by: Sequence[Csr]
    """For each column, the codes of each item's values."""
    caps: Sequence[Cap]

    def taken(self, histories: Histories, lists: TopN) -> Mask:
        listed = Csr(offsets_of(lists.lengths), lists.columns.astype(np.int64))
        eligible = np.ones(len(lists.columns), bool)
        if self.skipped and histories.users is not None:
            found = self.skipped.of(histories.users)
            items = keys.places(self.catalogue, found.columns["item"])
            eligible &= ~is_in(listed, Csr(offsets_of(found.lengths), items).where(items >= 0))
        for values in self.seen_by:
            seen, own = (values.take(m.columns.astype(np.int64)) for m in (histories.seen, listed))
            by_user = (
                Csr(codes.offsets.take(items.offsets), codes.columns)
                for codes, items in ((own, listed), (seen, histories.seen))
            )
            eligible &= sum_by_row(is_in(*by_user), own.offsets) == 0
        return within_caps(lists, self.caps, eligible)


@dataclass(frozen=True)
class Walked:
    """Walks the model's uncut ranking, so that a list is full whenever enough items qualify."""

    model: Model
    rules: Walk
    most: int
    """The longest list that the caps allow. Asking for more would walk every ranking to its end."""

    def best(self, histories: Histories, top: int, boosts: Array | None = None) -> TopN:
        return walk(
            lambda users, asked: self.model.best(histories.take(users), asked, boosts),
            lambda users, lists: self.rules.taken(histories.take(users), lists),
            len(histories),
            min(top, self.most),
            len(self.rules.catalogue),
        )

    def reasons(self, histories: Histories, lists: TopN) -> Reasons:
        return self.model.reasons(histories, lists)


def caps_of(rules: Rules, catalogue: Keys, id_type: IdType, heading: str) -> list[Cap]:
    return [
        Cap(rules.values(column, "--at-most", catalogue, id_type, heading, spelled=False)[0], most)
        for column, most in map(cap_of, getattr(rules.settings, "at_most", None) or ())
    ]


def with_rules(
    model: Model,
    rules: Rules,
    catalogue: Keys,
    id_type: IdType,
    heading: str,
    listable: Mask,
    pins: Keys,
    skipped: Skipped | None,
) -> Model:
    """The model under a job's `ListRules`. The catalogue has the `pins`."""
    settings, about = rules.settings, (catalogue, id_type, heading)
    assert isinstance(settings, ListRules)
    factors = listable.astype(np.float64)
    if settings.boost:
        boosts = np.nan_to_num(rules.numbers(settings.boost, "--boost", *about), nan=1)
        if len(wrong := np.flatnonzero((boosts < 0) | (boosts > _LARGEST_BOOST))[:1]):
            raise InputError(
                f"--boost {settings.boost}: the item {keys.names(catalogue, wrong, id_type)[0]!r} "
                f"has {boosts[wrong[0]]:g}. A boost is a number from 0 to {_LARGEST_BOOST:g}."
            )
        factors *= boosts
    if len(pins):
        model = Pinned(model, keys.places(catalogue, pins))
    if (factors != 1).any():
        model = Boosted(model, factors)
    seen_by = [
        rules.values(name, "--seen-by", *about, spelled=False)[0] for name in settings.seen_by or ()
    ]
    caps = caps_of(rules, *about)
    if not (skipped or seen_by or caps):
        return model
    most = min((cap.longest(factors > 0) for cap in caps), default=len(catalogue))
    return Walked(model, Walk(catalogue, skipped, seen_by, caps), max(most, 1))

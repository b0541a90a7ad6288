"""The lists to beat: best sellers, as models under the rules of the result that is measured."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from reco.config.rules import ListRules
from reco.engine.stages import Run
from reco.evaluation.streams import comparable
from reco.kernels.by_row import united
from reco.kernels.matrices import Csr, TopN
from reco.matrix.index import Index
from reco.matrix.keyed_rows import Rows
from reco.matrix.popularity import popularity, users_after
from reco.matrix.rule_files import Rules
from reco.matrix.side_files import possible_keys
from reco.matrix.skipped import take_in_skipped
from reco.models.popular import Popular
from reco.models.protocol import Histories, Model, Reasons
from reco.models.ruled import Boosted, Walk, Walked, caps_of, with_rules
from reco.storage import ids, keys
from reco.types import Array

WEEK = 7 * 86400 * 1_000_000


def baselines(
    run: Run, train: Index, rules: Sequence[Rules], rows: Rows, role: str
) -> dict[str, Model]:
    """By their keys in the figures. `role` is that of the listed ids in the result's input, `rows`.

    `train` holds the rows that pass the job's filters, by user if they have times. `rules` has the
    result's own first. Those of the lists that it added up only say which items may be listed.
    """
    counts = {"baseline": popularity(run, train)}
    if (newest := train.scanned.newest) is not None:
        counts["recent_baseline"] = users_after(run, train, newest - WEEK)

    # The scan also has the test's ids, which may have turned numbers into text. The rules' files,
    # and ties, go by the result's own type, so the models get a catalogue of that.
    id_type, heading = rows.id_type(role), rows.input.names[role]
    catalogue = keys.union(
        [possible_keys(ids.from_keys(train.catalogue, train.item_type), id_type)[0]]
    )
    as_scanned = ids.to_keys(comparable(ids.from_keys(catalogue, id_type)), train.item_type)
    scanned = keys.places(train.catalogue, as_scanned)
    catalogue, scanned = catalogue.filter(scanned >= 0), scanned[scanned >= 0]
    about, listable = (catalogue, id_type, heading), np.ones(len(catalogue), bool)
    for each in rules:
        listable &= each.allowed(*about).listable

    models: dict[str, Model] = {n: Popular(users.take(scanned)) for n, users in counts.items()}
    if rules and isinstance(rules[0].settings, ListRules):
        pins = rules[0].pins(*about)
        pins = pins.filter(keys.is_among(pins, catalogue))  # The result never lists the others.
        id_types, names = {"user": train.user_type, "item": id_type}, rows.input.names
        skipped = take_in_skipped(run, rules[0], (names["user"], heading), id_types).side
        models = {
            n: with_rules(m, rules[0], *about, listable, pins, skipped) for n, m in models.items()
        }
    else:
        models = {n: Boosted(m, listable.astype(np.float64)) for n, m in models.items()}
        if rules and (caps := caps_of(rules[0], *about)):
            walk, most = Walk(catalogue, None, (), caps), len(catalogue)
            models = {n: Walked(m, walk, most) for n, m in models.items()}
    own = np.full(len(train.sizes), -1)
    own[scanned] = np.arange(len(scanned))
    return {name: _Renumbered(model, own, scanned) for name, model in models.items()}


@dataclass(frozen=True)
class _Renumbered:
    """A model that has a catalogue of its own, and looks only at what a user has seen."""

    model: Model
    own: Array
    """For each item of the scan, its place in the model's catalogue, or −1."""
    scanned: Array
    """For each item of the model's catalogue, its place in the scan's, or −1."""

    def best(self, histories: Histories, top: int, boosts: Array | None = None) -> TopN:
        seen = Csr(histories.seen.offsets, self.own.take(histories.seen.columns))
        seen = united(seen.where(seen.columns >= 0), Csr.empty(len(seen)))
        boosts = None if boosts is None else boosts.take(self.scanned)
        lists = self.model.best(Histories(seen, seen, histories.users), top, boosts)
        return replace(lists, columns=self.scanned.take(lists.columns))

    def reasons(self, histories: Histories, lists: TopN) -> Reasons:
        return {}

"""One version of a result and of its rules' files, ready to answer requests."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.config.execution import DropLimit
from reco.config.options import flag
from reco.config.rules import ListRules
from reco.errors import InputError
from reco.kernels.matrices import Csr, TopN
from reco.matrix.rule_files import Rules
from reco.models.fitted import ModelFolder
from reco.models.protocol import Histories, Reasons
from reco.models.ruled import with_rules
from reco.progress import printable
from reco.serving.http.list_file import REASONS, ListFile
from reco.serving.recommender import Recommender
from reco.storage import files, ids, keys
from reco.storage.buffers import from_numpy, to_numpy
from reco.storage.manifest import Manifest
from reco.storage.result_folder import ResultFolder
from reco.types import Array, Keys
from reco.units import format_bytes

Items: TypeAlias = list[dict[str, Any]]
"""A list as it is sent: `id`, `score`, `because` and `reason` for each entry."""

_ON_STORED_LISTS = ("exclude", "only", "at_most", "boost", "pin", "seen_by")
# What opening a `Recommender` takes at its peak, as measured and rounded up.
_BYTES_PER_ITEM, _BYTES_PER_ROW, _BYTES_PER_SIGNAL = 200, 60, 30


class Answers:
    """Everything is read here, so the folder may then change or go."""

    def __init__(
        self,
        folder: ResultFolder,
        settings: ListRules,
        seen: object,
        memory: int,
        earlier: "Answers | None",
    ) -> None:
        """`seen` is as the user gave it. The lists of `earlier` are reused if they are the same."""
        self.why_not_live = _why_not_live(folder, memory)
        if self.why_not_live and earlier and not earlier.why_not_live:
            raise InputError(f"{self.why_not_live} To serve just its stored lists, restart.")
        given = vars(settings) | {"seen": seen}
        if self.why_not_live:
            _refuse_rules_for_live_use(folder.manifest, given, self.why_not_live)
        rules = Rules.open(settings)
        is_ruled = any(getattr(settings, name) for name in _ON_STORED_LISTS)
        is_same = earlier and earlier._lists.folder.manifest == folder.manifest
        self._lists: ListFile = (
            earlier._lists if earlier and is_same else ListFile(folder, is_ruled)
        )
        self._recommender = None
        with rules.unchanged():
            before = earlier._catalogue_size if earlier else 0
            self._catalogue_size: int = _catalogue_size(self._lists, rules, before)
            self._rules = _StoredRules(self._lists, rules, settings) if is_ruled else None
            if not self.why_not_live:
                self._recommender = Recommender(folder, **given)
        manifest = folder.manifest
        self.about: dict[str, Any] = {
            "folder": printable(files.shown(folder.uri)),
            "job": manifest.job,
            "fingerprint": manifest.fingerprint,
            **manifest.size,
            "live": not self.why_not_live,
            "loaded": datetime.now(UTC).isoformat(timespec="milliseconds"),
        }

    def stored(self, id: str, top: int | None) -> Items | None:
        """The stored list of an id under the rules, or None if it has no list."""
        if (rows := self._lists.find(id)) is None:
            return None
        if self._rules:
            rows = self._rules.applied(rows, top)
        rows = rows.slice(0, top)
        return _items(ids.from_keys(rows["item"], self._lists.item_type), rows)

    def live(self, request: Mapping[str, Any]) -> Items:
        assert self._recommender
        rows = self._recommender.recommend(**request)
        return _items(rows.column(0), rows)


def _catalogue_size(lists: ListFile, rules: Rules, before: int) -> int:
    """A cut export of `--items` would empty the lists, or lift the caps, with no fault to show."""
    size = rules.counts(lists.item_type, lists.heading).get("catalogue", before)
    if drop := DropLimit().too_few({"ids": before}, {"ids": size}):
        raise InputError(f"--items has {drop} it had. If that is meant, restart the server.")
    return size


def _items(listed: pa.Array | pa.ChunkedArray, rows: pa.RecordBatch | pa.Table) -> Items:
    has = rows.schema.names
    becauses, reasons = (_texts(rows[n]) if n in has else [None] * len(rows) for n in REASONS)
    columns = _texts(listed), rows["score"].to_pylist(), becauses, reasons
    return [
        {"id": id, "score": score, "because": because, "reason": reason}
        for id, score, because, reason in zip(*columns, strict=True)
    ]


def _texts(column: pa.Array | pa.ChunkedArray) -> list[str | None]:
    """`ids.to_text` for one list. Python spells a few ids sooner than Arrow starts a cast."""
    is_plain = pa.types.is_integer(column.type) or ids.is_text(column.type)
    values = (column if is_plain else ids.to_text(column)).to_pylist()
    return [None if value is None else str(value) for value in values]


def _why_not_live(folder: ResultFolder, memory: int) -> str | None:
    manifest = folder.manifest
    if manifest.similar_of != "causes":
        return (
            "This result holds no similar items, so it cannot answer live. For that, serve a "
            "result of `reco fit` or `reco similar`."
        )
    signals = ModelFolder.checked(folder).about["signals"] if manifest.job == "fit" else []
    needed = manifest.counts["causes"] * _BYTES_PER_ITEM
    needed += manifest.size["rows"] * (_BYTES_PER_ROW + len(signals) * _BYTES_PER_SIGNAL)
    if needed > memory:
        return (
            f"This result needs about {format_bytes(needed)} to answer live, and --memory is "
            f"{format_bytes(memory)}. For live answers, give more or make shorter lists."
        )
    return None


def _refuse_rules_for_live_use(manifest: Manifest, given: Mapping[str, object], why: str) -> None:
    """Stored lists come without the users' histories, or the users, that some rules ask about."""
    unusable = ["skip", "seen"]
    if not manifest.similar_of:
        unusable += ["seen_by"] if manifest.job == "popular" else ["seen_by", "pin"]
    for name in filter(given.get, unusable):
        raise InputError(
            f"{flag(name)} cannot apply to stored lists. Give it to `reco recommend`, and serve "
            f"that result. It also works on live answers. {why}"
        )


@dataclass(frozen=True)
class _AsStored:
    """A `Model` of one history, whose `items` are a stored list. The payload is an entry's row."""

    def best(self, histories: Histories, top: int, boosts: Array | None = None) -> TopN:
        items, scores = histories.items.columns, histories.items.values
        assert scores is not None
        factors = np.ones(len(items)) if boosts is None else boosts.take(items)
        scores = scores * factors
        rows = np.flatnonzero((factors > 0) & (items[:, None] != histories.seen.columns).all(1))
        rows = rows.take(np.argsort(-scores.take(rows), kind="stable")[:top])
        return TopN(np.array([len(rows)]), items.take(rows), scores.take(rows), rows)

    def reasons(self, histories: Histories, lists: TopN) -> Reasons:
        """Nulls, for a rule to overwrite with its own. The stored reasons fill the rest."""
        return {"reason": pa.nulls(len(lists.columns), pa.string())}


class _StoredRules:
    """The rules of a live list, put to a stored one. An item counts as seen in its own list."""

    def __init__(self, lists: ListFile, rules: Rules, settings: ListRules) -> None:
        manifest, about = lists.folder.manifest, (lists.item_type, lists.heading)
        pins = rules.pins(lists.catalogue, *about)
        self._catalogue = catalogue = keys.union([lists.catalogue, pins])
        self._places = {key: place for place, key in enumerate(catalogue.to_pylist())}
        listable = rules.allowed(catalogue, *about).listable
        self._model = with_rules(_AsStored(), rules, catalogue, *about, listable, pins, None)
        self._owner_is_seen = bool(manifest.similar_of) and settings.excludes_seen
        self._pins = len(pins)

    def applied(self, rows: pa.RecordBatch, top: int | None) -> pa.RecordBatch:
        """From and to rows as a `ListFile` has them."""
        owner = rows["owner"][: int(self._owner_is_seen)]
        history = Histories(self._row(rows["item"], to_numpy(rows["score"])), self._row(owner))
        best = self._model.best(history, top or len(rows) + self._pins)
        columns = {"item": keys.take(self._catalogue, best.columns)}
        columns |= {"score": from_numpy(best.scores)}
        stored = [name for name in REASONS if name in rows.schema.names]
        columns |= {name: keys.take_or_null(rows[name], best.payload) for name in stored}
        if self._pins:
            own = self._model.reasons(history, best)["reason"]
            columns["reason"] = pc.coalesce(own, columns.get("reason", own))
        return pa.record_batch(columns)

    def _row(self, items: Keys, scores: Array | None = None) -> Csr:
        places = np.array([self._places[key] for key in items.to_pylist()], np.uint32)
        return Csr(np.array([0, len(places)]), places, scores)

"""The model folder: a result whose lists have a column for each signal, and three more files."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from reco.config.jobs import defaults
from reco.config.options import names
from reco.config.reading import MembershipFormat, RowFilter
from reco.config.rules import Seen
from reco.engine.ranges import widest_ids
from reco.engine.stages import Run
from reco.engine.workspace import digest
from reco.errors import InputError
from reco.kernels.candidates import TermsKernel
from reco.kernels.matrices import Csr
from reco.kernels.ragged import offsets_of
from reco.matrix.index import Index
from reco.matrix.saved_lists import SavedLists, store_side
from reco.matrix.side_inputs import SideInput, take_in
from reco.matrix.stored_lists import StoredLists
from reco.matrix.tables import Columns
from reco.matrix.user_ranges import Cost
from reco.models.blend import Blend
from reco.models.lists import check_listed
from reco.models.protocol import Built, TakenIn
from reco.models.ranker import Ranker
from reco.models.signals import Signals, in_turn
from reco.storage import files, ids, keys
from reco.storage.buffers import to_numpy
from reco.storage.result_folder import ResultFolder
from reco.types import Array, IdType, Keys, Mask

MODEL_VERSION = 1
"""Covers the files' layout and the meaning of each feature."""
ABOUT, ITEMS, TREES = "model.json", "items.parquet", "trees.json"

_OPTIONAL = {
    "time_column": ["time_format"],
    "order_column": [],
    "event_column": ["event_weights"],
    "weight_column": [],
    "where": [],
}
"""What an input may lack although the model's log had it, with the options that need it."""
_TERMS_PER_USER = 40_000
"""Ranking one user's candidates takes as long as adding this many terms."""


@dataclass(frozen=True)
class ModelFolder(SavedLists):
    """A `SavedModel`: `--model`."""

    repeats: bool = False
    """Whether users' own items may be listed."""

    @classmethod
    def of(cls, location: str, repeats: bool = False) -> "ModelFolder":
        return replace(
            cls.checked(SavedLists.open(location, "fit", "--model").folder), repeats=repeats
        )

    @classmethod
    def checked(cls, folder: ResultFolder) -> "ModelFolder":
        model = cls(folder)
        if (version := model.about["version"]) > MODEL_VERSION:
            raise InputError(
                f"{files.shown(folder.uri)} has model version {version}, and this reco reads up "
                f"to version {MODEL_VERSION}. Upgrade reco to open it."
            )
        return model

    def _read(self, path: str) -> pa.Buffer:
        [file] = (each for each in self.folder.manifest.other_files if each.path == path)
        return self.folder.read(file)

    @cached_property
    def about(self) -> dict[str, Any]:
        about: dict[str, Any] = json.loads(self._read(ABOUT).to_pybytes())
        return about

    @cached_property
    def _items(self) -> pa.Table:
        return pq.ParquetFile(pa.BufferReader(self._read(ITEMS))).read()

    @property
    def fingerprint(self) -> str:
        manifest = self.folder.manifest
        return digest(manifest.fingerprint, [file.crc32 for file in manifest.all_files])

    def item_keys(self, id_type: IdType) -> Keys:
        """Every item that it knows, in the order of its own file."""
        return ids.to_keys(self._items.column(0), id_type)

    def blend(self, lists: StoredLists, totals: Array, catalogue: Keys, id_type: IdType) -> Blend:
        """From what `in_turn` gives for its lists, over a catalogue that has its items."""
        about, places = self.about, keys.indexes_in(catalogue, [self.item_keys(id_type)])
        popularity = {
            name: np.bincount(places, to_numpy(self._items[f"users {name}"]), len(catalogue))
            for name in about["popularity"]
        }
        known = np.bincount(places, minlength=len(catalogue)) > 0
        signals = Signals(
            tuple(about["signals"]), lists, totals, popularity, about["is_ordered"], known
        )
        has_trees = any(file.path == TREES for file in self.folder.manifest.other_files)
        trees, linear = self._read(TREES).to_pybytes() if has_trees else None, about["ranker"]
        ranker = Ranker(linear["feature"], tuple(linear["scales"]), tuple(linear["weights"]), trees)
        return Blend(signals, ranker, ids.from_keys(catalogue, id_type), self.repeats)

    def take_in(self, run: Run, id_types: dict[str, IdType]) -> TakenIn:
        more = {name: name for name in self.about["signals"]}
        pieces = [replace(piece, names=piece.names | more) for piece in self.pieces(None)]
        side = take_in(run, "lists", pieces, id_types).side
        assert side  # A result is never empty.
        return TakenIn([self.item_keys(id_types["item"])], partial(self._build, run, side))

    def _build(self, run: Run, side: SideInput, index: Index, listable: Mask) -> Built:
        catalogue, signals = index.catalogue, self.about["signals"]
        lists_of = partial(_lists_of, side, catalogue, signals)
        lists, has_list = store_side(run, side, catalogue, lists_of, 2 + len(signals))
        check_listed(index.sizes, has_list, "--model")
        blend = self.blend(lists, lists.beside("totals"), catalogue, index.item_type)
        cells, width = blend.signals.merged.pointers.cell_count, widest_ids(catalogue, 1)
        return Built(
            blend,
            Cost(2 * cells, _TERMS_PER_USER, because_bytes=width + 16, always_full=True),
            lists.matrix.joined_bytes(TermsKernel(len(catalogue))),
        )


def _lists_of(
    side: SideInput, catalogue: Keys, signals: list[str], owners: slice
) -> tuple[Csr, Columns]:
    found = side.of(catalogue[owners])
    items = keys.indexes_in(catalogue, [found.columns["item"]])
    merged = Csr(offsets_of(found.lengths), items, found.columns["score"])
    lists, totals = in_turn(merged, np.column_stack([found.columns[name] for name in signals]))
    return lists, {"totals": totals}


def with_defaults_of(model: ResultFolder, options: Mapping[str, object]) -> dict[str, object]:
    """The options, with those left open set as they were for `reco fit`. "none" unsets one."""
    fitted, usual = model.manifest.settings, defaults("recommend")
    given = {name for name, value in options.items() if _is_given(value, usual.get(name))}
    inherited = set(names(MembershipFormat, RowFilter, Seen)) | {"weight_column"}
    inherited -= {"since", "until"}
    if given & {"time_column", "order_column"}:
        inherited -= {"time_column", "order_column", "time_format"}
    items = options.get("items")
    is_own = isinstance(items, str | os.PathLike) and files.absolute(items) == fitted["items"]
    if is_own or (given & {"only", "at_most", "boost", "seen_by"} and "items" not in given):
        inherited |= {"items", "items_id", "items_encoding"}
    filled = {**options, **{name: fitted[name] for name in inherited - given if name in fitted}}
    for name, dependent in _OPTIONAL.items():
        if filled.get(name) in ("none", ("none",), ["none"]):
            filled |= dict.fromkeys([name, *dependent])
    return filled


def _is_given(value: object, default: object) -> bool:
    """The command line passes every option, and an unused repeatable one as ()."""
    return not isinstance(value, type(default) | tuple) or value not in (default, ())


def verdict_lines(about: dict[str, Any]) -> list[str]:
    """How the blend did beside each single signal and the baselines, and what the model is."""
    found = about["validation"]
    if not found["users"]:
        return ["Too few users have enough rows to learn from, so the signals are simply added."]
    recalls = sorted(found["recall"].items(), key=lambda row: -row[1])
    verdict = f"The blend did not win, so the model is the best single signal: {found['chosen']}."
    return [
        f"Recall@{found['at']} for {found['users']:,} users, with {found['held_out']} held out:",
        *(f"  {recall:.4f}  {name}" for name, recall in recalls),
        "The model is the blend." if found["chosen"] == "blend" else verdict,
    ]

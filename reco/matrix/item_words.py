"""A catalogue as memberships, for `--measure content`: its terms play the part of users."""

import unicodedata
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.config.similar import Similar
from reco.inputs.batches import Batch
from reco.inputs.columns import Column, columns_of
from reco.inputs.source import Input, open_input
from reco.matrix.rewritten import rewritten
from reco.matrix.side_files import id_column
from reco.storage import buffers
from reco.types import Array, Source

_BETWEEN_WORDS = r"[^\pL\pM\pN]+"
_WORDS_PER_FEATURE = 5
_ANY_ITEM = "any item"
"""A term of every item, so that those without words count too. Its weight, ln 1, is 0."""


def open_catalogue(source: Source, settings: Similar, heading: str = "id") -> Input:
    """With the roles `item`, and `feature 0` and so on for each of `--features`."""
    item = Column("item", "id", settings.item_column, None, 1, "--item-column")
    features = [
        Column(f"feature {number}", "words", name, None, None, "--features")
        for number, name in enumerate(settings.features or ())
    ]
    others = [column for column in columns_of(settings) if column.kind != "id"]
    if not item.chosen:
        item = replace(id_column("--item-column", pa.int64(), heading), role="item")
        item = replace(item, best_names=(heading, "id"))
    return open_input(source, [item, *features, *others], settings)


def open_terms(source: Source, settings: Similar, heading: str = "id") -> Input:
    """One row for each term of each item of a catalogue. A term is a column's number and a word."""
    catalogue = open_catalogue(source, settings, heading)
    rows = catalogue.estimated_rows * _WORDS_PER_FEATURE * len(settings.features or ())
    names = {"user": "term", "item": catalogue.names["item"]}
    return replace(rewritten(catalogue, _terms), names=names, estimated_rows=rows)


def words_of(texts: pa.Array) -> tuple[Array, list[str], Array]:
    """Each word's row, the case-folded words, and each word's position among those."""
    split = pc.split_pattern_regex(texts, _BETWEEN_WORDS)
    words, rows = split.flatten(), buffers.to_numpy(pc.list_parent_indices(split))
    is_word = pc.greater(pc.binary_length(words), 0)
    words = words.filter(is_word).dictionary_encode()
    folded = [unicodedata.normalize("NFC", w.casefold()) for w in words.dictionary.to_pylist()]
    return rows[buffers.to_numpy(is_word)], folded, buffers.to_numpy(words.indices)


def _terms(_piece: int, batches: Iterator[Batch]) -> Iterator[Batch]:
    for batch in batches:
        items = batch.arrays["item"]
        rows, terms = [np.arange(batch.rows)], [pa.repeat(_ANY_ITEM, batch.rows)]
        for role, texts in batch.arrays.items():
            if role.startswith("feature") and batch.rows:
                row_of_word, words, positions = words_of(texts)
                rows.append(row_of_word)
                spelled = [f"{role.removeprefix('feature ')} {word}" for word in words]
                terms.append(pa.array(spelled, pa.string()).take(positions))
        items = items.take(np.concatenate(rows)) if batch.rows else items
        yield replace(batch, arrays={"user": pa.concat_arrays(terms), "item": items})

"""Ids that are accepted, but that are more likely an accident of the export."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.storage import buffers

_WORDS_FOR_MISSING = (
    *("NULL", "(NULL)", "<NULL>", "[NULL]", "NA", "N/A", "<NA>", "NaN", "NaT", "None", "nil"),
    *("undefined", "(not set)", "#N/A", "#NULL!", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!"),
)
_PLACEHOLDERS = buffers.from_texts(
    sorted({case(w) for w in _WORDS_FOR_MISSING for case in (str, str.lower, str.upper, str.title)})
)
_LONGEST_PLACEHOLDER = max(map(len, _WORDS_FOR_MISSING))


def id_warnings(texts: pa.Array, *, may_be_quoted: bool) -> Iterator[tuple[str, str]]:
    """A topic and a warning for each kind of suspect among text ids without nulls."""
    offsets, data = buffers.offsets_and_bytes(texts)
    if np.diff(offsets).min() <= _LONGEST_PLACEHOLDER:
        found = pc.is_in(texts, _PLACEHOLDERS)
        for word in texts.filter(found).unique().to_pylist() if found.true_count else ():
            yield (
                word,
                f"{word!r} counts as an id. If it marks a missing id, leave those fields empty.",
            )
    if may_be_quoted and data[offsets[0] : offsets[-1]].min(initial=255) <= ord("\r"):
        broken = texts.filter(pc.match_substring_regex(texts, "[\r\n]"))
        if len(broken):
            yield (
                "line break",
                f"the id {broken[0].as_py()[:60]!r} holds a line break, so a quote may have joined "
                "several rows. If quotes are ordinary characters here, give --no-quotes.",
            )

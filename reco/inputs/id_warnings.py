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
_SPELLINGS = sorted(
    {case(word) for word in _WORDS_FOR_MISSING for case in (str, str.lower, str.upper, str.title)}
)
_PLACEHOLDERS = buffers.from_texts(_SPELLINGS)
_MAY_START = np.isin(np.arange(256), [ord(word[0]) for word in _SPELLINGS])
_MAY_END = np.isin(np.arange(256), [ord(word[-1]) for word in _SPELLINGS])


def id_warnings(texts: pa.Array, *, may_be_quoted: bool) -> Iterator[tuple[str, str]]:
    """A topic and a warning for each kind of suspect among text ids, none missing."""
    offsets, data = buffers.offsets_and_bytes(texts)
    # Hashing every id would cost as much as reading it. Two bytes rule out nearly all.
    rows = np.flatnonzero(_MAY_END.take(data.take(offsets[1:] - 1)))
    rows = rows[_MAY_START.take(data.take(offsets[rows]))]
    suspects = texts.take(buffers.from_numpy(rows))
    for word in suspects.filter(pc.is_in(suspects, _PLACEHOLDERS)).unique().to_pylist():
        yield word, f"{word!r} counts as an id. If it marks a missing id, leave those fields empty."
    if may_be_quoted and data[offsets[0] : offsets[-1]].min(initial=255) <= ord("\r"):
        broken = texts.filter(pc.match_substring_regex(texts, "[\r\n]"))
        if len(broken):
            yield (
                "line break",
                f"the id {broken[0].as_py()[:60]!r} holds a line break, so a quote may have joined "
                "several rows. If quotes are ordinary characters here, give --no-quotes.",
            )

"""Open an input of any form, and cut it into pieces that workers read independently."""

import hashlib
import itertools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from reco.config.reading import TextFormat
from reco.errors import InputError
from reco.inputs import frames, listing, parquet
from reco.inputs.batches import Batch, merge_small
from reco.inputs.columns import Column
from reco.inputs.delimited import TextSpan, check_together, text_spans
from reco.inputs.frames import FrameSpan
from reco.inputs.parquet import ParquetSpan
from reco.limits import limits
from reco.storage import files

Span = ParquetSpan | TextSpan | FrameSpan

_MOST_FILES_IN_A_PIECE = 500
_REQUESTS_AT_ONCE = 16
_SMALL_ROWS = 1 << 16


@dataclass(frozen=True)
class Piece:
    """What one task reads. It holds URIs, and data only if the input is a frame."""

    spans: tuple[Span, ...]

    @property
    def parses_text(self) -> bool:
        """Whether reading it twice would be costly."""
        return any(span.parses_text for span in self.spans)

    @property
    def frame(self) -> Any | None:
        """A frame's rows as they came, with the columns named by role."""
        return self.spans[0].table if isinstance(self.spans[0], FrameSpan) else None

    @property
    def uris(self) -> list[str]:
        return list(dict.fromkeys(s.uri for s in self.spans if not isinstance(s, FrameSpan)))

    @property
    def estimated_rows(self) -> int:
        """Far above the size asked for where a row group or a compressed file is that large."""
        return sum(span.rows for span in self.spans)

    def read(self, batch_rows: int) -> Iterator[Batch]:
        """Batches of at most `batch_rows` rows, in the input's order, on this thread alone."""
        batches = itertools.chain.from_iterable(span.read(batch_rows) for span in self.spans)
        # Text is parsed in blocks that fit the processor's cache, whatever the batch size.
        return merge_small(batches, batch_rows, batch_rows if self.parses_text else _SMALL_ROWS)


@dataclass(frozen=True)
class Input:
    pieces: list[Piece]
    names: dict[str, str]
    """The input's own column name for each role."""
    sources: list[str]
    """Absolute and without credentials. Empty for a frame."""
    fingerprint: str
    """Changes whenever the content may have."""
    estimated_rows: int


class EmptyInput(InputError):
    """The input is there, and has no rows."""


def open_input(
    source: Any, columns: Sequence[Column], text: TextFormat, piece_rows: int | None = None
) -> Input:
    """Plan the reading of a path, URI, glob, list of those, or frame. No file is read whole."""
    piece_rows = piece_rows or limits().piece_rows
    spans: Sequence[Span]
    if frames.is_frame(source):
        whole = frames.whole_frame(source, columns)
        spans, sources, fingerprint = whole.cut(piece_rows), [], frames.content_hash(whole.table)
        pieces = [Piece((span,)) for span in spans]
    else:
        locations = _locations(source)
        entries = listing.list_data(locations)
        sources = [files.shown(location) for location in locations]
        stamps = "".join(sorted(map(listing.stamp, entries)))
        fingerprint = hashlib.sha256(stamps.encode()).hexdigest()
        spans = _file_spans(entries, columns, text, piece_rows)
        pieces = _grouped(spans, piece_rows)
    if not spans:
        raise EmptyInput(f"The input is empty: no rows in {', '.join(sources) or 'the table'}.")
    names = {found.column.role: found.name for found in spans[0].found}
    return Input(pieces, names, sources, fingerprint, sum(span.rows for span in spans))


def _locations(source: Any) -> list[str]:
    given = source if isinstance(source, list | tuple) else [source]
    if not given:
        raise InputError("No input was given.")
    for each in given:
        if not isinstance(each, str | os.PathLike) or not os.fspath(each):
            what = "an empty path" if isinstance(each, str) else type(each).__name__
            hint = " Call .collect() on it first." if what == "LazyFrame" else ""
            raise InputError(
                "An input is a path, a list of paths, an Arrow table, or a pandas or Polars "
                f"DataFrame, not {what}.{hint}"
            )
    return [files.absolute(each) for each in given]


def _file_spans(
    entries: Sequence[files.Entry], columns: Sequence[Column], text: TextFormat, piece_rows: int
) -> list[Span]:
    def spans_of(entry: files.Entry) -> Sequence[Span]:
        try:
            with files.open_file(entry.uri) as file:
                named_parquet = files.name_of(entry.uri).lower().endswith((".parquet", ".pq"))
                if named_parquet or file.read(len(parquet.MAGIC)) == parquet.MAGIC:
                    return parquet.parquet_spans(entry.uri, file, columns, piece_rows)
                return text_spans(entry, file, columns, text, piece_rows) if entry.size else []
        except OSError as error:
            raise InputError(f"Cannot read {files.shown(entry.uri)}: {error}") from None

    if all(files.is_local(entry.uri) for entry in entries):
        by_file = list(map(spans_of, entries))
    else:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            by_file = list(pool.map(spans_of, entries))
    spans = list(itertools.chain.from_iterable(by_file))
    check_together([span for span in spans if isinstance(span, TextSpan)])
    return spans


def _grouped(spans: Sequence[Span], piece_rows: int) -> list[Piece]:
    groups: list[list[Span]] = []
    rows = 0
    for span in spans:
        if not groups or rows + span.rows > piece_rows or len(groups[-1]) >= _MOST_FILES_IN_A_PIECE:
            groups.append([])
            rows = 0
        groups[-1].append(span)
        rows += span.rows
    return [Piece(tuple(group)) for group in groups]

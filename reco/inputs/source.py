"""Open an input of any form, and cut it into pieces that workers read independently."""

import hashlib
import itertools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from reco.config.reading import TextFormat
from reco.errors import InputError
from reco.inputs import frames, listing, parquet
from reco.inputs.batches import Batch, Evidence, merge_small
from reco.inputs.columns import Column, Found, bare, is_side_file
from reco.inputs.csv.baskets import basket_spans
from reco.inputs.csv.delimited import TextSpan, check_together, notice_of, text_spans
from reco.inputs.csv.text_files import TextFile
from reco.inputs.json_lines import json_spans
from reco.inputs.selection import Selection
from reco.inputs.spans import Span, UnreadSpan, excluding_filter, settle_spellings
from reco.limits import limits
from reco.storage import files
from reco.types import Source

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
    def uris(self) -> list[str]:
        return list(dict.fromkeys(s.uri for s in self.spans if s.uri))

    @property
    def estimated_rows(self) -> int:
        """Far above the size asked for where a row group or a compressed file is that large."""
        return sum(span.rows for span in self.spans)

    def read(self, batch_rows: int) -> Iterator[Batch]:
        """Batches of at most `batch_rows` rows and about 16 MB, in order, on this thread alone."""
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
    on_driver: bool = False
    """Whether only this process, or this machine, can read the pieces."""
    is_snapshot: bool = False
    """Whether it is one version of a table, which later writes leave as it is."""


@dataclass(frozen=True)
class Spooled:
    """Files that stand in for a source. A result does not record where they were."""

    uris: list[str]
    fingerprint: str
    """Of the content, so that the same rows again count as the same input."""
    on_driver: bool
    """Whether the files are on a disk that only this machine has."""
    labels: tuple[str, ...] = ()
    """The column labels, if it was a frame or a stream."""


class EmptyInput(InputError):
    """The input is there, and has no rows."""


def open_input(
    source: Source, columns: Sequence[Column], settings: TextFormat, piece_rows: int | None = None
) -> Input:
    """Plan the reading of an input. Of each file, it reads little more than the start.

    If `settings` is a `RowFilter` too, the batches hold only the rows that it chooses.
    """
    selection, piece_rows = Selection.of(columns, settings), piece_rows or limits().piece_rows
    spans: Sequence[Span]
    is_snapshot = False
    if frames.is_frame(source):
        _refuse_layout(settings, frames.WHERE)
        whole = frames.whole_frame(source, selection)
        spans, sources, fingerprint = whole.cut(piece_rows), [], frames.content_hash(whole.table)
        pieces, on_driver = [Piece((span,)) for span in spans], True
    else:
        if isinstance(source, Spooled):
            selection = replace(selection, stored=frames.by_label(selection.stored, source.labels))
        locations = source.uris if isinstance(source, Spooled) else _locations(source)
        entries = listing.list_data(locations)
        sources, fingerprint = list(map(files.shown, locations)), _fingerprint(entries)
        spans = _file_spans(entries, selection, settings, piece_rows)
        pieces, on_driver = _grouped(spans, piece_rows), False
        is_snapshot = all(isinstance(entry, listing.LiveFile) for entry in entries)
        if isinstance(source, Spooled):
            sources, fingerprint, on_driver = [], source.fingerprint, source.on_driver
    if not spans:
        place = f" in {', '.join(sources)}" if sources else ""
        raise EmptyInput(f"The input is empty: no rows{place}.")
    settle_spellings(spans, selection)
    own_names = {found.column.role: found.name for found in spans[0].found}
    names = {column.role: own_names.get(column.role, column.role) for column in columns}
    rows = sum(span.rows for span in spans)
    return Input(pieces, names, sources, fingerprint, rows, on_driver, is_snapshot)


def _fingerprint(entries: Sequence[files.Entry]) -> str:
    return hashlib.sha256("".join(sorted(map(listing.stamp, entries))).encode()).hexdigest()


def _refuse_layout(settings: TextFormat, where: str) -> None:
    if settings.layout != "rows":
        raise InputError(
            f"{where} is not text, and --layout {settings.layout} describes lines of text. "
            "Leave it out, and give one row for each user and cause."
        )


def _locations(source: Source) -> list[str]:
    given = list(source) if isinstance(source, list | tuple) else [source]
    if not given:
        raise InputError("No input was given.")
    locations = []
    for each in given:
        if not isinstance(each, str | os.PathLike) or not os.fspath(each):
            what = "an empty path" if isinstance(each, str) else type(each).__name__
            hint = " Call .collect() on it first." if what == "LazyFrame" else ""
            raise InputError(
                "An input is a path, a list of paths, an Arrow table or stream, a SciPy sparse "
                f"matrix, or a pandas, Polars or Dask DataFrame, not {what}.{hint}"
            )
        locations.append(files.absolute(each))
    return locations


def _file_spans(
    entries: Sequence[files.Entry], selection: Selection, settings: TextFormat, piece_rows: int
) -> list[Span]:
    # By name, so that baskets are numbered alike in whatever order the files are given.
    numbers = {uri: at for at, uri in enumerate(sorted(entry.uri for entry in entries))}

    def spans_of(entry: files.Entry, prune: bool = True) -> Sequence[Span]:
        try:
            with files.open_file(entry.uri) as file:
                start, name = file.read(16), files.name_of(entry.uri).lower()
                if start.startswith(parquet.MAGIC) or name.endswith((".parquet", ".pq")):
                    _refuse_layout(settings, files.shown(entry.uri))
                    return parquet.parquet_spans(entry, file, selection, piece_rows, prune=prune)
            flag = selection.stored[0].flag if is_side_file(selection.stored) else None
            text = TextFile.of(entry, start, settings.encoding, flag)
            spans: Sequence[Span] = json_spans(text, selection, piece_rows)
            if start and settings.layout != "rows":
                spans = basket_spans(text, numbers[entry.uri], selection)
            elif start and not spans:
                spans = text_spans(text, selection, piece_rows)
            return _unless_folder_fails(entry.uri, spans, selection) if prune else spans
        except OSError as error:
            raise InputError(f"Cannot read {files.shown(entry.uri)}: {error}") from None

    if all(files.is_local(entry.uri) for entry in entries):
        by_file = list(map(spans_of, entries))
    else:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            by_file = list(pool.map(spans_of, entries))
    filled = [at for at, spans in enumerate(by_file) if spans]
    if filled and not any(span.rows for spans in by_file for span in spans):
        # Nothing can pass. One file is read all the same, to show the values that do occur.
        by_file[filled[0]] = spans_of(entries[filled[0]], prune=False)

    spans = list(itertools.chain.from_iterable(by_file))
    texts = [span for span in spans if isinstance(span, TextSpan)]
    check_together(texts)
    _refuse_swapped_columns(spans)
    # It travels with the rows, as an input is opened more often than it is read.
    if notice := notice_of(texts):
        spans.append(UnreadSpan("", spans[-1].found, selection, 0, Evidence(notices=[notice])))
    return spans


def _refuse_swapped_columns(spans: Sequence[Span]) -> None:
    """Refuse files in which a chosen position means different columns that both may have."""
    firsts: dict[str, tuple[Span, Found]] = {}
    for span, found in ((s, each) for s in spans for each in s.found if each.header):
        other, first = firsts.setdefault(found.column.role, (span, found))
        if bare(first.name) != bare(found.name) and (
            bare(first.name) in map(bare, found.header)
            or bare(found.name) in map(bare, first.header)
        ):
            raise InputError(
                f"{found.column.flag} would be {first.name!r} in {files.shown(other.uri)}, and "
                f"{found.name!r} in {files.shown(span.uri)}. Choose the columns by name."
            )


def _unless_folder_fails(uri: str, spans: Sequence[Span], selection: Selection) -> Sequence[Span]:
    """The spans of a text file, or an unread one if its `key=value` folders fail a filter."""
    unread = Evidence()
    if spans and (label := excluding_filter(selection, spans[0].found, lambda _: None, unread)):
        unread.drop(label, 0)
        unread.unread_files[label] = 1
        return [UnreadSpan(uri, spans[0].found, selection, 0, unread)]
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

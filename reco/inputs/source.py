"""Open an input of any form, and cut it into pieces that workers read independently."""

import hashlib
import itertools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from reco.config.reading import TextFormat
from reco.errors import InputError
from reco.inputs import frames, lake_tables, listing, parquet, pruning
from reco.inputs.batches import Batch, merge_small
from reco.inputs.columns import Column
from reco.inputs.csv.baskets import BasketSpan, basket_spans
from reco.inputs.csv.delimited import TextSpan, check_together, notice_of, text_spans
from reco.inputs.delta import LiveFile
from reco.inputs.evidence import Evidence
from reco.inputs.frames import FrameSpan
from reco.inputs.json_lines import JsonSpan, check_key_order, json_spans
from reco.inputs.parquet import ParquetSpan
from reco.inputs.pruning import UnreadSpan
from reco.inputs.selection import Selection
from reco.inputs.spooling import Spooled
from reco.limits import limits
from reco.storage import files
from reco.types import Source

Span = ParquetSpan | TextSpan | BasketSpan | JsonSpan | FrameSpan | UnreadSpan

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
        return list(dict.fromkeys(s.uri for s in self.spans if not isinstance(s, FrameSpan)))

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


class EmptyInput(InputError):
    """The input is there, and has no rows."""


def open_input(
    source: Source, columns: Sequence[Column], settings: TextFormat, piece_rows: int | None = None
) -> Input:
    """Plan the reading of an input. No file is read whole.

    If `settings` is a `RowFilter` too, the batches hold only the rows that it chooses.
    """
    selection, piece_rows = Selection.of(columns, settings), piece_rows or limits().piece_rows
    spans: Sequence[Span]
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
        if isinstance(source, Spooled):
            sources, fingerprint, on_driver = [], source.fingerprint, source.on_driver
    if not spans:
        place = f" in {', '.join(sources)}" if sources else ""
        raise EmptyInput(f"The input is empty: no rows{place}.")
    own_names = {found.column.role: found.name for found in spans[0].found}
    names = {column.role: own_names.get(column.role, column.role) for column in columns}
    return Input(pieces, names, sources, fingerprint, sum(span.rows for span in spans), on_driver)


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
                named_parquet = files.name_of(entry.uri).lower().endswith((".parquet", ".pq"))
                if named_parquet or file.read(len(parquet.MAGIC)) == parquet.MAGIC:
                    _refuse_layout(settings, files.shown(entry.uri))
                    return parquet.parquet_spans(
                        entry.uri, file, selection, piece_rows, prune=prune
                    )
                if not entry.size:
                    return []
                spans: Sequence[Span]
                if settings.layout == "rows":
                    spans = json_spans(entry, settings.encoding, selection) or text_spans(
                        entry, file, selection, settings, piece_rows
                    )
                else:
                    spans = basket_spans(entry, numbers[entry.uri], selection, settings)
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
    check_key_order([span for span in spans if isinstance(span, JsonSpan)])
    lake_tables.refuse_files(e.uri for e in entries if not isinstance(e, LiveFile))
    # It travels with the rows, as an input is opened more often than it is read.
    if notice := notice_of(texts):
        spans.append(
            UnreadSpan(texts[0].uri, spans[-1].found, selection, Evidence(notices=[notice]))
        )
    return spans


def _unless_folder_fails(uri: str, spans: Sequence[Span], selection: Selection) -> Sequence[Span]:
    """The spans of a text file, or an unread one if its `key=value` folders fail a filter."""
    unread = Evidence()
    if spans and (
        label := pruning.excluding_filter(selection, spans[0].found, lambda _: None, unread)
    ):
        unread.drop(label, 0)
        unread.unread_files[label] = 1
        return [UnreadSpan(uri, spans[0].found, selection, unread)]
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

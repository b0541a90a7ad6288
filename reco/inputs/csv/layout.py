"""What the first lines of a text file say: its separator, its header and where its rows start."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from reco.config.reading import TextFormat
from reco.errors import InputError
from reco.inputs.columns import (
    Column,
    Found,
    bare,
    folded,
    is_side_file,
    listed,
    locate_by_header,
    locate_by_position,
    separator_advice,
)
from reco.inputs.csv import samples
from reco.inputs.csv.dialect import Dialect
from reco.inputs.csv.samples import Line, Reading, Sample, resembles, sample_of
from reco.inputs.csv.text_files import TextFile
from reco.inputs.listing import folder_keys

_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*+[\[{]\s*+["{\[]')
_RULE = re.compile(r"[-+|,;:\s]*+")


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    width: int
    start: int
    """The offset of the first row."""
    found: tuple[Found, ...]
    header: tuple[str, ...]
    """Its cells. Empty if there is none."""
    header_ids: tuple[tuple[str, str], ...]
    """Each id role and its name. A row with these may be the header of a file joined on."""
    notice: str | None
    """What was decided on judgement alone, for the user to see."""


def refuse_json(head: bytes, where: str) -> None:
    if _JSON.match(head):
        raise InputError(f"{where} looks like JSON. Begin it with an object, or an array of them.")


def find_layout(
    head: bytes, columns: Sequence[Column], text: TextFormat, file: TextFile
) -> Layout | None:
    """From whole lines at the start of a file. None if they hold only comments and blanks."""
    refuse_json(head, file.where)
    reading = Reading(columns, folder_keys(file.entry), text.no_header, file.where)
    if file.packing == "xlsx":
        text = replace(text, separator="tab", no_quotes=False)
    tried = []
    for separator in [text.separator] if text.separator else samples.candidates(head):
        sample = sample_of(head, Dialect(separator, not text.no_quotes))
        if not sample.lines:
            return None
        if header := _named_header(sample, reading):
            return _with_header(sample, header, reading, is_certain=True)
        tried.append(sample)
    for sample in [] if text.no_header else tried:
        if header := _loosely_named_header(sample, reading):
            return _with_header(sample, header, reading, is_certain=True)

    for line in tried[0].lines[:3]:  # Below a title or a comment.
        refuse_json(line.text.encode(), file.where)
    sample = tried[0] if text.separator else samples.likeliest(tried, reading)
    if not text.no_header and (header := _unnamed_header(sample, reading)):
        return _with_header(sample, header, reading, is_certain=is_side_file(reading.columns))
    return _without_header(sample, reading)


def _named_header(sample: Sample, reading: Reading) -> Line | None:
    """The line that holds every wanted name, even behind a `#`."""
    if not (names := reading.names):
        return None
    marked = [line for line in sample.comments + sample.lines if line.text.startswith("#")]
    bare_lines = ((line, line.text.lstrip("# ").encode() + b"\n") for line in reversed(marked))
    unmarked = (
        replace(line, cells=each.cells)
        for line, text in bare_lines
        for each in sample_of(text, sample.dialect).lines
    )
    for line in itertools.chain(sample.lines, unmarked):
        # Prose can mention the names too.
        may_be_prose = sample.separator == " " or line.text.startswith("#")
        fits = len(line.cells) == sample.width or not may_be_prose
        if fits and names <= set(map(folded, line.cells)):
            if not reading.no_header:
                return line
            if not line.text.startswith("#"):
                raise InputError(
                    f"{reading.where} has the header {line.text[:100]!r}. Leave out --no-header."
                )
    return None


def _loosely_named_header(sample: Sample, reading: Reading) -> Line | None:
    """The row that holds every wanted name but for spaces, hyphens and underscores."""
    names = set(map(bare, reading.names))
    rows = (line for line in sample.rows if not line.text.startswith("#"))
    return next((line for line in rows if names and names <= set(map(bare, line.cells))), None)


def _is_full(line: Line, sample: Sample) -> bool:
    """A spreadsheet pads a title to the table's width with empty cells."""
    filled = sum(map(bool, line.cells))
    return len(line.cells) == sample.width and filled >= min(sample.width, 2)


def _unnamed_header(sample: Sample, reading: Reading) -> Line | None:
    """A header that lacks the wanted names, or of a file whose columns go by position."""
    positions = reading.id_positions(sample.width)
    full = [line for line in sample.lines if _is_full(line, sample)]
    full = [line for line in full if not _is_tight_comment(line, sample, positions)]
    if not full:
        return None
    first, below = full[0], sample.below(full[0])
    if is_side_file(reading.columns):
        return first if _is_side_header(first.cells, below, reading.columns) else None

    if len(full) > 2 and not resembles(first.cells, rest := sample.below(full[1]), positions):
        is_title = not samples.is_plainly_header(first.cells, [], positions)
        if is_title and samples.is_plainly_header(full[1].cells, rest, positions):
            return full[1]
    if reading.names & set(map(folded, first.cells)):
        return first
    verdict = samples.is_header(first.cells, below, positions)
    if verdict is None and not any(column.chosen and column.name for column in reading.in_file):
        flags = " and ".join(column.flag for column in reading.in_file if column.kind == "id")
        raise InputError(
            f"The first line of {reading.where} could be a header or a row: {listed(first.cells)}. "
            f"If it is a row, give --no-header. If it is a header, name its columns with {flags}."
        )
    return None if verdict is False else first


def _is_tight_comment(line: Line, sample: Sample, positions: Sequence[int]) -> bool:
    """`#note` is a comment, but `#topic,17` is a row."""
    if not line.text.startswith("#"):
        return False
    if len(line.cells) != sample.width:
        return True
    if sample.width == 1:
        return False
    below = [cells for cells in sample.below(line) if not cells[0].startswith("#")]
    return bool(below) and not any(resembles(line.cells, below, [at]) for at in positions)


def _is_side_header(
    cells: Sequence[str], below: list[list[str]], columns: Sequence[Column]
) -> bool:
    """In doubt it is a row: an id that names nothing does no harm in a side file."""
    if any(map(samples.is_number, cells)):
        return False
    likely = [any(map(column.is_likely, cells)) for column in columns]
    stands_out = any(likely) and samples.is_plainly_header(cells, below, [0])
    return columns[0].is_likely(cells[0]) or all(likely) or stands_out


def _with_header(sample: Sample, header: Line, reading: Reading, *, is_certain: bool) -> Layout:
    try:
        found = locate_by_header(reading.columns, header.cells, reading.keys, reading.where)
    except InputError as error:
        hint = "" if is_certain else " If that line is a row of data, give --no-header."
        if len(header.cells) == 1:
            hint = f" {separator_advice(reading.columns)}"
        raise InputError(f"{error}{hint}") from None
    ids = {each.position: each for each in found if each.column.kind == "id"}
    positions = [at for at in ids if at is not None]
    above = [line for line in sample.lines if line.start < header.start]
    titles = [line for line in above if not line.text.startswith("#") and any(line.cells)]
    below = sample.below(header) if len(header.cells) == sample.width else []
    for line in titles:
        is_wide = len(line.cells) == len(header.cells)
        if is_wide and resembles(line.cells, below or [line.cells], positions):
            raise InputError(
                f"In {reading.where}, {line.text[:100]!r} looks like a row but stands above the "
                "header. Move it below, or begin it with '# ' if it is a title."
            )
    notice = _title_notice(titles, reading.where)
    if not is_certain and not any(samples.is_column_name(header.cells[at]) for at in positions):
        notice = (
            f"{reading.where}: took {header.text[:100]!r} for the header"
            f"{', and what is above it for a title' * bool(titles)}. "
            "If it is a row, give --no-header."
        )
    header_ids = tuple((ids[at].column.role, header.cells[at]) for at in positions)
    # Database shells underline the header.
    under = next((line for line in sample.lines if line.start > header.start), header)
    start = under.end if "---" in under.text and _RULE.fullmatch(under.text) else header.end
    return Layout(
        sample.dialect, len(header.cells), start, found, tuple(header.cells), header_ids, notice
    )


def _without_header(sample: Sample, reading: Reading) -> Layout:
    positions = reading.id_positions(sample.width)

    def is_title(line: Line) -> bool:
        if _is_full(line, sample) or any(map(samples.is_number, line.cells)):
            return False
        is_words = bool(re.search(r"[^\W\d]", line.cells[0])) and line.cells[0] != "\\N"
        return is_words and not resembles(line.cells, sample.below(line), [0])

    titles: list[Line] = []
    first = sample.lines[-1]
    for line in sample.lines:
        if _is_tight_comment(line, sample, positions) or (titles and not any(line.cells)):
            continue
        if not is_title(line):
            first = line
            break
        titles.append(line)
    is_one_line = len(reading.columns) == len(sample.lines) == 1 and sample.width > 1
    if is_one_line and resembles(first.cells[1:], [first.cells], [0]):
        raise InputError(f"{reading.where} holds {first.text[:100]!r}. Put one id on each line.")

    found = locate_by_position(reading.columns, sample.width, reading.keys, reading.where)
    ids = [each for each in found if each.column.kind == "id" and each.position is not None]
    is_named = not reading.no_header and all(each.column.default_name for each in ids)
    header_ids = tuple((each.column.role, each.name) for each in ids if is_named)
    _refuse_baskets(sample, reading)
    notice = _title_notice(titles, reading.where)
    return Layout(sample.dialect, sample.width, first.start, found, (), header_ids, notice)


def _refuse_baskets(sample: Sample, reading: Reading) -> None:
    """Padded baskets pass for rows, but their ids turn up again in the unread columns."""
    if len(reading.columns) != 2 or any(c.chosen or c.likely_names for c in reading.columns):
        return
    rows = [line.cells for line in sample.rows]
    read = {cell for cells in rows for cell in cells[:2]}
    recurring = read & {cell for cells in rows for cell in cells[2:]} - {"", "\\N"}
    is_padded = len({not cells[-1] for cells in rows}) == 2
    if recurring and (is_padded or not all(map(samples.is_number, recurring))):
        raise InputError(
            f"{reading.where} has {min(recurring)[:60]!r} both in its first two columns and in "
            "later ones. If each line lists one user's items, give --layout baskets; if it begins "
            "with the user, --layout adjacency; if it is one row, --user-column 1 --item-column 2."
        )


def _title_notice(titles: Sequence[Line], where: str) -> str | None:
    if not titles:
        return None
    more = f" and {len(titles) - 1} more" * (len(titles) > 1)
    return f"{where}: skipped the title line {titles[0].text[:100]!r}{more}."

"""An `.xlsx` workbook's first sheet as tab-separated text, through `python-calamine`."""

import csv
import functools
import io
import re
import zipfile

from reco.errors import InputError
from reco.storage import files

MOST_CELLS = 2_000_000
MOST_BYTES = 128 << 20
"""Unpacked. The library holds a sheet whole, at about 100 bytes a cell."""


@functools.lru_cache(1)  # One input is opened several times in a row.
def first_sheet(entry: files.Entry) -> bytes:
    where, remedy = files.shown(entry.uri), "Save the sheet as CSV, or unpack the archive."
    try:
        from python_calamine import CalamineError, CalamineWorkbook
    except ImportError:
        raise InputError(
            f"{where} is a workbook or a zip archive. To read workbooks, install the extra: "
            f'pip install ".[excel]" in reco\'s checkout. {remedy}'
        ) from None
    try:
        if entry.size > MOST_BYTES or _is_too_large(content := io.BytesIO(files.read(entry.uri))):
            raise InputError(
                f"{where} is over the limit for a workbook: {MOST_CELLS:,} cells in a sheet, blank "
                f"ones included, and {MOST_BYTES >> 20} MiB unpacked. {remedy}"
            )
        content.seek(0)
        book = CalamineWorkbook.from_filelike(content)
        rows = book.get_sheet_by_index(0, load_merged_cells=False).iter_rows()
        text = io.TextIOWrapper(written := io.BytesIO(), "utf-8", newline="", write_through=True)
        writer = csv.writer(text, delimiter="\t")
        writer.writerows(map(_text, row) if any(cell != "" for cell in row) else () for row in rows)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{where} is a zip archive, but no workbook ({error}). {remedy}") from None
    return written.getvalue()


def _is_too_large(content: io.BytesIO) -> bool:
    archive = zipfile.ZipFile(content)
    for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/sheet")):
        start = archive.open(name).read(4096)
        if corner := re.search(rb'dimension ref="\w+:([A-Z]+)(\d+)', start):
            columns = functools.reduce(lambda total, letter: total * 26 + letter - 64, corner[1], 0)
            if columns * int(corner[2]) > MOST_CELLS:
                return True
    return sum(each.file_size for each in archive.infolist()) > MOST_BYTES


def _text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    if (
        abs(cell) >= 1e15
    ):  # A spreadsheet has rounded it, and the exponent keeps it from being an id.
        return f"{cell:.16e}"
    # With exactly three decimals, its point could be taken to group digits.
    return str(int(cell)) if cell.is_integer() else re.sub(r"\.\d{3}$", r"\g<0>0", repr(cell))

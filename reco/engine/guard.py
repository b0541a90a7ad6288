"""Whether a job may write to OUT, has done so already, and may replace what is there.

A manifest describes its job twice. The *fingerprint* covers everything that decides the rows, and
says whether a result is already complete. The *recipe* leaves the data out, and says whether two
results should be about the same size.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from reco.config.execution import Execution
from reco.config.jobs import filters_in_force
from reco.config.recipe import changed_setting, is_same_recipe, recipe_of
from reco.errors import InputError
from reco.progress import warn
from reco.storage import buffers, files
from reco.storage.manifest import LISTS, MANIFEST, DamagedManifest, Manifest
from reco.storage.output import Output
from reco.version import VERSION

NEVER_EMPTY = "An empty result never replaces another, even with --max-drop off."
_INPUT_ROWS, _CATALOGUE = "input rows", "ids in --items"


def is_complete(
    output: Output, job: str, settings: Mapping[str, Any], fingerprint: str, overwrite: bool
) -> bool:
    """Whether OUT holds this very result, undamaged. Another is refused without `overwrite`."""
    shown = files.shown(output.uri)
    try:
        existing = output.existing()
    except DamagedManifest:
        if overwrite:
            return False
        raise
    if existing is None:
        return False
    if existing.fingerprint != fingerprint:
        if overwrite:
            return False
        raise InputError(
            f"{shown} holds a result {_difference(existing, job, settings)}. "
            "Add --overwrite to replace it, or choose another folder."
        )
    if not (intact := output.is_intact(existing)):
        warn(f"{shown} is damaged, and will be rebuilt.")
    return intact


def check_result(output: Output, new: Manifest, execution: Execution) -> None:
    """Refuse a result that has no lists, or is much smaller than the one that it would replace."""
    if not new.size["lists"]:
        raise InputError(_nothing_to_list(new) + f" {NEVER_EMPTY}" * holds_result(output.uri))
    try:
        old = output.existing()
    except DamagedManifest:
        before = _salvaged_size(output.uri)
    else:
        if old is None or not is_same_recipe(recipe_of(old), new.recipe):
            return
        before = _size(old)
    if new.settings.get("active_since") and _INPUT_ROWS in before:
        del before["lists"], before["rows"]  # The number of active users rightly swings.
    execution.check_drop(before, _size(new), f"in {files.shown(output.uri)}")


def holds_result(out: str) -> bool:
    return files.exists(files.join(out, MANIFEST))


def _size(manifest: Manifest) -> dict[str, int]:
    """Short lists stay full on a small part of the input, so its rows with both ids count too."""
    counts = manifest.counts
    items = {_CATALOGUE: counts["catalogue"]} if "catalogue" in counts else {}
    return manifest.size | {_INPUT_ROWS: counts["rows_read"] - counts["rows_skipped"]} | items


def _salvaged_size(out: str) -> dict[str, int]:
    """As `_size`, from the parts that can be read and the legible rest of a damaged manifest."""
    size = {"lists": 0, "rows": 0}
    for part in files.list_files(files.join(out, LISTS)):
        with suppress(pa.ArrowException, OSError, KeyError), files.open_file(part.uri) as file:
            ranks = buffers.to_numpy(pq.ParquetFile(file).read(["rank"])["rank"])
            size["lists"] += int(np.count_nonzero(ranks == 1))
            size["rows"] += len(ranks)
    text = files.read(files.join(out, MANIFEST)).to_pybytes()
    if found := re.search(rb'"rows_read": (\d{1,18}),\s*"rows_skipped": (\d{1,18}),', text):
        size[_INPUT_ROWS] = int(found[1]) - int(found[2])
    return size


def _nothing_to_list(manifest: Manifest) -> str:
    read, skipped = manifest.counts["rows_read"], manifest.counts["rows_skipped"]
    rows = f"Rows read: {read:,}" + f", of which {skipped:,} lack an id" * bool(skipped)
    if filters := filters_in_force(manifest.settings):
        return (
            f"There is nothing to list under {filters}, so nothing was written. {rows}. "
            "Loosen these, or check the input."
        )
    return (
        f"There is nothing to list, so nothing was written. {rows}. No id has a candidate: check "
        "that the input is whole, and that the right columns are read as ids."
    )


def _difference(existing: Manifest, job: str, settings: Mapping[str, Any]) -> str:
    if existing.job != job:
        return f"of `reco {existing.job}`"
    if changed := changed_setting(existing, settings):
        return f"made with {changed}"
    if existing.reco_version != VERSION or not existing.recipe:
        return f"made by another release of reco, {existing.reco_version}"
    return "made from other input, or from input that has changed since"

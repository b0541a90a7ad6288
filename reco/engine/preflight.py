"""May this job write to OUT, has it done so already, and may it replace what is there?"""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from reco.config.execution import Execution
from reco.config.jobs import defaults
from reco.engine.workspace import SCRATCH_FILES
from reco.errors import InputError
from reco.progress import warn
from reco.storage import files
from reco.storage.manifest import DamagedManifest, Manifest
from reco.storage.output import Output
from reco.storage.overlap import RESULT_FILES, refuse_overlap
from reco.version import VERSION


def refuse_overlaps(inputs: Sequence[str], out: str, scratch: str | None) -> None:
    refuse_overlap(out, inputs, RESULT_FILES)
    if scratch is not None:
        refuse_overlap(files.absolute(scratch), inputs, SCRATCH_FILES)


def is_complete(
    output: Output, job: str, settings: dict[str, Any], fingerprint: str, execution: Execution
) -> bool:
    """Whether OUT holds this very result, undamaged. Another is refused without `--overwrite`."""
    shown = files.shown(output.uri)
    try:
        existing = output.existing()
    except DamagedManifest:
        if execution.overwrite or execution.dry_run:
            return False
        raise
    if existing is None or execution.dry_run:
        return False
    if existing.fingerprint != fingerprint:
        if execution.overwrite:
            return False
        raise InputError(
            f"{shown} holds a result {_difference(existing, job, settings)}. "
            "Add --overwrite to replace it, or choose another folder."
        )
    if execution.overwrite and existing.reco_version != VERSION:
        return False
    if not (intact := output.is_intact(existing)):
        warn(f"{shown} is damaged, and will be rebuilt.")
    return intact


def check_replacement(output: Output, new: Manifest, execution: Execution) -> None:
    """Before the commit: `--max-drop`. A damaged manifest gives nothing to compare with."""
    with suppress(DamagedManifest):
        if old := output.existing():
            execution.check_drop(old.size, new.size, f"in {files.shown(output.uri)}")
            execution.check_input_drop(old.counts["rows_read"], new.counts["rows_read"])


def _difference(existing: Manifest, job: str, settings: dict[str, Any]) -> str:
    if existing.job != job:
        return f"of `reco {existing.job}`"
    settings = json.loads(json.dumps(settings))
    given = defaults(job) | existing.settings | dict.fromkeys(existing.derived)
    for name, value in given.items():
        if settings.get(name) != value:
            return f"made with {name} = {value!r}, not {settings.get(name)!r}"
    return "made from other input, or from input that has changed since"

"""Before any work: may this job write to OUT, and has it done so already?"""

import json
import os
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from reco.config.execution import Execution
from reco.config.jobs import defaults
from reco.errors import InputError
from reco.progress import say
from reco.storage import files
from reco.storage.manifest import LISTS, WORK, DamagedManifest, Manifest
from reco.storage.output import Output
from reco.version import VERSION


def refuse_nesting(sources: Sequence[str], out: str, scratch: str | None) -> None:
    """A run must neither read what it writes nor delete what it reads."""
    for source in sources:
        for folder in [out] if scratch is None else [out, files.absolute(scratch)]:
            if _is_within(folder, source):
                raise InputError(
                    f"{files.shown(folder)} is inside the input {source}, so what reco writes "
                    "there would be read as input. Choose a folder outside it."
                )
        if any(_is_within(source, files.join(out, name)) for name in (LISTS, WORK)):
            raise InputError(
                f"The input {source} is inside {files.shown(out)}, and would be replaced. "
                "Choose another folder."
            )


def _is_within(location: str, folder: str) -> bool:
    """`folder` may be a glob."""
    inner, outer = (
        os.path.realpath(each) if files.is_local(each) else f"/{files.shown(each)}"
        for each in (location, folder)
    )
    path = PurePosixPath(inner)
    return path.is_relative_to(outer) or any(each.match(outer) for each in (path, *path.parents))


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
        say(f"{shown} is damaged, and will be rebuilt.")
    return intact


def _difference(existing: Manifest, job: str, settings: dict[str, Any]) -> str:
    if existing.job != job:
        return f"of `reco {existing.job}`"
    settings = json.loads(json.dumps(settings))
    for name, value in (defaults(job) | existing.settings).items():
        if settings.get(name) != value:
            return f"made with {name} = {value!r}, not {settings.get(name)!r}"
    return "made from other input, or from input that has changed since"

"""Write the reference workload to a folder of Parquet files."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from reco.config.generating import Generate
from reco.errors import InputError
from reco.progress import progress, say
from reco.storage import files
from reco.storage.destination import refuse_overlap
from reco.storage.parts import part_name
from reco.synthetic.workload import Workload

# Written first and removed last. It is named like a part and is not Parquet, so no reader, ours
# or another, takes half a data set for the whole.
_UNFINISHED = "part-UNFINISHED.parquet"
_UNFINISHED_TEXT = b"reco generate has not finished this folder. Run it again.\n"
# In each part's footer, since a file of any other kind in the folder would upset Polars.
_STAMP_KEY = b"reco.generate"
_MOST_THREADS = 4  # Each needs about 500 MB.


def write_workload(out: str, settings: Generate) -> None:
    refuse_overlap(out, [], [part_name(0)])
    workload = Workload.plan(settings.scale, settings.seed)
    stamp = f"--scale {settings.scale} --seed {settings.seed}"
    parts = [files.join(out, part_name(number)) for number in range(workload.parts)]
    unfinished = files.join(out, _UNFINISHED)

    found = _stamps(out)
    if found == dict.fromkeys(parts, stamp):
        say(f"{files.shown(out)} already holds this data.")
        return
    if found and unfinished not in found and not settings.overwrite:
        raise InputError(
            f"{files.shown(out)} holds data generated with {next(iter(found.values()))}. "
            "Add --overwrite to replace it."
        )

    files.write(unfinished, [_UNFINISHED_TEXT])
    for uri in found.keys() - {unfinished}:
        files.remove(uri)
    threads = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
    try:
        with progress("generate", workload.parts) as advance:
            for _ in threads.map(partial(_write_part, workload, stamp), parts, range(len(parts))):
                advance(1)
    finally:
        threads.shutdown(cancel_futures=True)
    files.remove(unfinished)
    say(
        f"Wrote {workload.sizes.sum():,} synthetic memberships of {workload.users:,} users "
        f"in {len(workload.sizes):,} causes to {files.shown(out)}."
    )


def _write_part(workload: Workload, stamp: str, uri: str, number: int) -> None:
    user_ids, cause_ids = workload.part(number)
    table = pa.table({"user_id": user_ids, "cause_id": cause_ids}, metadata={_STAMP_KEY: stamp})
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer)
    files.write(uri, [buffer.getvalue()])


def _stamps(out: str) -> dict[str, str]:
    """The settings behind each file in `out`. Refuses a folder that holds anything else."""
    stamps = {}
    for entry in files.list_files(out):
        name = files.name_of(entry.uri)
        is_half_written = name.startswith(".part-") and name.endswith(".tmp")
        stamp = "an unfinished run" if name == _UNFINISHED or is_half_written else _stamp(entry.uri)
        if stamp is None or entry.uri != files.join(out, name):
            raise InputError(
                f"{files.shown(entry.uri)} is in the way, and reco generate did not put it there. "
                "Choose a new or empty folder."
            )
        stamps[entry.uri] = stamp
    return stamps


def _stamp(uri: str) -> str | None:
    try:
        with files.open_file(uri) as file:
            stamp: bytes | None = (pq.read_metadata(file).metadata or {}).get(_STAMP_KEY)
    except pa.ArrowInvalid:
        return None
    return stamp.decode() if stamp else None

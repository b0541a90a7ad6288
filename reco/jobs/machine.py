"""What every job shares: claim OUT, resume or start afresh, compute, commit, sum up."""

import hashlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from reco.cluster.connect import Workers, connect
from reco.errors import InputError
from reco.inputs.source import Input
from reco.jobs.grain import Grain, choose_grain
from reco.jobs.stages import Run
from reco.jobs.summary import summary
from reco.progress import say
from reco.settings.execution import Execution
from reco.storage import files, ids
from reco.storage.manifest import Manifest, Part
from reco.storage.output import Output, claim
from reco.storage.result_folder import ResultFolder
from reco.version import VERSION

# Up to here a cluster takes longer to start than it saves.
_SMALL_ROWS = 12_000_000


@dataclass(frozen=True)
class Outcome:
    """What a job's stages made. There is at least one part."""

    id_column: str
    id_type: Any
    neighbour_column: str
    counts: dict[str, int]
    parts: list[Part]


@dataclass(frozen=True)
class Job:
    name: str
    settings: dict[str, Any]
    """All that decides the rows, besides what is read. It goes into the manifest."""
    open_input: Callable[[], Input]
    compute: Callable[[Run, Input], Outcome | None]
    """Runs the stages. On a dry run it prints its findings and returns None."""
    also_reads: Sequence[str] = ()
    """Fingerprints of whatever else it reads."""


def run_job(job: Job, out: str, execution: Execution) -> ResultFolder | None:
    """The finished result, or None after a dry run."""
    started = time.monotonic()
    source = job.open_input()
    _refuse_nesting(source, out, execution)
    fingerprint = _digest(job.name, job.settings, source.fingerprint, job.also_reads)
    with claim(out) as output:
        output.finish_commit()
        existing = output.existing()
        scratch = _scratch_folder(output, execution)
        if existing and not execution.dry_run:
            if _is_complete(output, existing, fingerprint, execution.overwrite):
                say(f"{files.shown(out)} is already complete.")
                _clean_up(output, scratch)
                return ResultFolder.open(out)
            if existing.fingerprint != fingerprint and not execution.overwrite:
                raise InputError(
                    f"{files.shown(out)} holds a result {_difference(existing, job)}. "
                    "Add --overwrite to replace it, or choose another folder."
                )

        resuming = files.exists(output.work)
        try:
            outcome, seconds = _compute(job, source, fingerprint, output, scratch, execution)
        except BaseException as error:
            # Bad input or a dry run leaves nothing worth resuming, unless an earlier run did.
            if not resuming and (isinstance(error, InputError) or execution.dry_run):
                _clean_up(output, scratch)
            raise
        if outcome is None:
            files.remove(scratch)
            if not resuming:
                _clean_up(output, scratch)
            return None

        if source.sources and job.open_input().fingerprint != source.fingerprint:
            _clean_up(output, scratch)
            raise InputError("The input changed during the run. Run again once it is at rest.")
        manifest = Manifest(
            job=job.name,
            reco_version=VERSION,
            settings=job.settings,
            sources=source.sources,
            input_fingerprint=source.fingerprint,
            fingerprint=fingerprint,
            id_column=outcome.id_column,
            id_type=ids.type_name(outcome.id_type),
            neighbour_column=outcome.neighbour_column,
            counts={
                **outcome.counts,
                "lists": sum(part.lists for part in outcome.parts),
                "rows_written": sum(part.rows for part in outcome.parts),
            },
            seconds=seconds,
            parts=outcome.parts,
        )
        output.commit(manifest)
        _clean_up(output, scratch)
    say(summary(manifest, files.shown(out), time.monotonic() - started))
    return ResultFolder(out, manifest)


def _compute(
    job: Job, source: Input, fingerprint: str, output: Output, scratch: str, execution: Execution
) -> tuple[Outcome | None, dict[str, float]]:
    output.begin()
    files.write(files.join(scratch, "README.txt"), [b"Intermediate files of a reco run.\n"])
    with connect(
        execution,
        small=source.estimated_rows <= _SMALL_ROWS,
        shared=[output.work, scratch],
        readable=[
            uri for piece in source.pieces[:1] + source.pieces[-1:] for uri in piece.uris[:1]
        ],
    ) as workers:
        grain, folder = _resume(scratch, _digest(fingerprint, VERSION), workers, source)
        run = Run(workers, grain, folder, output.staged, execution.dry_run)
        return job.compute(run, source), run.seconds


def _resume(scratch: str, key: str, workers: Workers, source: Input) -> tuple[Grain, str]:
    """The grain and scratch folder: an earlier attempt's, if it was this job and still fits.

    The folder is named for all that decides its files, so that stale work cannot be mixed in.
    """
    record = files.join(scratch, "grain.json")

    def folder(grain: Grain) -> str:
        return files.join(scratch, _digest(key, asdict(grain), scratch)[:16])

    if files.exists(record):
        try:
            earlier = Grain(**json.loads(files.read(record).to_pybytes()))
            if earlier.memory <= workers.memory and files.exists(folder(earlier)):
                return earlier, folder(earlier)
        except (ValueError, TypeError):
            pass
        say(
            "Starting afresh: the unfinished work here does not fit this input, settings or budget."
        )
        files.remove(scratch)
    grain = choose_grain(workers.memory, workers.count, source.estimated_rows)
    files.write(files.join(folder(grain), "README.txt"), [b"Safe to delete between runs.\n"])
    files.write(record, [json.dumps(asdict(grain)).encode()])
    return grain, folder(grain)


def _is_complete(output: Output, existing: Manifest, fingerprint: str, overwrite: bool) -> bool:
    if existing.fingerprint != fingerprint or (overwrite and existing.reco_version != VERSION):
        return False
    if not (intact := output.is_intact(existing)):
        say(f"{files.shown(output.uri)} is damaged, and will be rebuilt.")
    return intact


def _difference(existing: Manifest, job: Job) -> str:
    if existing.job != job.name:
        return f"of `reco {existing.job}`"
    settings = json.loads(json.dumps(job.settings))
    for name, value in existing.settings.items():
        if settings.get(name) != value:
            return f"made with {name} = {value!r}, not {settings.get(name)!r}"
    return "made from other input, or from input that has changed since"


def _scratch_folder(output: Output, execution: Execution) -> str:
    """A folder of our own, since the one that the user names may hold anything."""
    name = "dry-run" if execution.dry_run else "scratch"
    if execution.scratch is None:
        return files.join(output.work, name)
    return files.join(files.absolute(execution.scratch), f"reco-{name}-{_digest(output.uri)[:16]}")


def _refuse_nesting(source: Input, out: str, execution: Execution) -> None:
    for folder in map(files.shown, filter(None, [out, execution.scratch])):
        for location in source.sources:
            if f"{files.absolute(folder)}/".startswith(f"{location}/"):
                raise InputError(
                    f"{folder} is inside the input {location}, so what reco writes there would "
                    "be read as input. Choose a folder outside it."
                )


def _clean_up(output: Output, scratch: str) -> None:
    files.remove(scratch)
    files.remove(output.work)


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()

"""What every job shares: claim OUT, resume or start afresh, compute, commit, sum up."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from reco.cluster.connect import Workers, connect
from reco.config.execution import Execution
from reco.config.recipe import Recipe, recipe, recipe_of
from reco.engine import guard
from reco.engine.partition_plan import PartitionPlan, choose_plan
from reco.engine.reuse import remove_once_unused
from reco.engine.stages import Run
from reco.engine.workspace import SCRATCH_FILES, Workspace, digest, temporary_folder
from reco.errors import InputError, RunError
from reco.inputs.source import Input
from reco.limits import limits
from reco.progress import record, say
from reco.storage import files, ids
from reco.storage.destination import RESULT_FILES, refuse_overlap
from reco.storage.manifest import LISTS, File, Manifest, Part
from reco.storage.output import claim
from reco.storage.result_folder import ResultFolder
from reco.types import IdType
from reco.units import counted, noun_of, plural
from reco.version import VERSION

# Reading and indexing more rows than this is worth a cluster, whatever the last stage costs.
_LARGE_ROWS = 12_000_000
# The default budget follows the free memory, which is never the same twice. It leaves a quarter
# of that unused, so an earlier attempt's tasks still fit when they are this much too large.
_DRIFT = 1.25


@dataclass(frozen=True)
class Outcome:
    """What a job's stages made. There is at least one part."""

    id_column: str
    id_type: IdType
    neighbour_column: str
    counts: dict[str, int]
    parts: list[Part]
    used: str
    """The summary's sentence on how much of the input counted."""
    derived: dict[str, float] = field(default_factory=dict)
    """Values worked out from the data for settings that were left open."""
    other_files: Sequence[File] = ()
    """Staged beside the folder of parts, and committed with them."""


@dataclass(frozen=True)
class Job:
    """What `run_job` needs to know of a command that makes a result."""

    name: str
    settings: dict[str, Any]
    """All that decides the rows, besides what is read. It goes into the manifest."""
    open_input: Callable[[], Input]
    compute: Callable[[Run, Input], Outcome | None]
    """Runs the stages. On a dry run it prints its findings and returns None."""
    also_reads: Sequence[str] = ()
    """Fingerprints of whatever else it reads."""
    follows_clock: bool = False
    """Whether its rows change as time passes, so that its own earlier result is replaced."""
    side_inputs: Sequence[str] = ()
    """Absolute locations of whatever else it reads, which OUT must keep clear of. A result is
    given by its `lists/` folder. Leave out `--previous` when it is OUT itself."""
    built_on: Mapping[str, Manifest] = field(default_factory=dict)
    """The results whose lists it uses, by option. Their settings count among its own."""
    replaces: bool = False
    """Whether it replaces the result in OUT without `--overwrite`, as when it merges into it."""


def run_job(
    job: Job, out: str, execution: Execution, ages: Mapping[str, float] | None = None
) -> ResultFolder | None:
    """Write the job's result to the folder `out` and return it, or None after a dry run.

    `ages` holds the seconds of each setting that was given as an age, such as `--since 30d`.
    """
    started = time.monotonic()
    record(out=files.shown(out))
    source = job.open_input()
    inputs = [*source.sources, *job.side_inputs]
    refuse_overlap(out, inputs, RESULT_FILES)
    if execution.scratch is not None:
        refuse_overlap(files.absolute(execution.scratch), inputs, SCRATCH_FILES)
    # Another release may read the same input, under the same settings, differently.
    fingerprint = digest(VERSION, job.name, job.settings, source.fingerprint, job.also_reads)
    known = {name: recipe_of(result) for name, result in job.built_on.items()}
    made_by = recipe(job.name, job.settings, {**(ages or {}), **known})
    overwrite = execution.overwrite or execution.dry_run or job.replaces
    with claim(out) as output, (workspace := Workspace(output, execution)).advising():
        output.finish_commit()
        done = guard.is_complete(output, job.name, job.settings, fingerprint, overwrite)
        if done and not (job.follows_clock or execution.dry_run):
            say(f"{files.shown(out)} is already complete.")
            workspace.remove()
            result = ResultFolder.open(out)
            record(outcome="unchanged", counts=result.manifest.counts)
            return result
        with workspace.entered():
            with _unchanged(job, source):
                outcome, seconds = _compute(job, source, fingerprint, workspace, execution)
            if outcome is None:
                record(outcome="dry run")
                return None
            manifest = _manifest(job, source, fingerprint, made_by, outcome, seconds)
            guard.check_result(output, manifest, execution)
        output.commit(manifest)
        if not remove_once_unused(workspace.scratch, partial(_remove, workspace)):
            workspace.remove()
    seconds_in_all = time.monotonic() - started
    say(*_summary(manifest, outcome.used, files.shown(out), seconds_in_all))
    record(outcome="written", counts=manifest.counts, seconds=round(seconds_in_all, 3))
    return ResultFolder(out, manifest)


def _remove(workspace: Workspace) -> None:
    """Remove the scratch files, unless another run now holds OUT and will do so itself."""
    with suppress(InputError), claim(workspace.output.uri):
        workspace.remove()


def _compute(
    job: Job, source: Input, fingerprint: str, workspace: Workspace, execution: Execution
) -> tuple[Outcome | None, dict[str, float]]:
    output, pieces = workspace.output, source.pieces
    # The same files in another order, or parsed by another Arrow, are cut into other tasks.
    # Files that stand in for a stream have new names each time, and the fingerprint covers them.
    layout = [
        [piece.estimated_rows, *map(files.shown, piece.uris if source.sources else [])]
        for piece in pieces
    ]
    key = digest(fingerprint, layout, np.__version__, pa.__version__)
    with _started(source, execution, [output.work, workspace.scratch]) as (workers, fresh):
        drifts = execution.memory is None and workers.budget is not None
        plan, folder = workspace.resume(key, fresh, workers.memory * (_DRIFT if drifts else 1))
        run = Run(workers, plan, folder, output.staged, execution.dry_run)
        return job.compute(run, source), run.seconds


@contextmanager
def temporary_run(source: Input, execution: Execution, near: str | None = None) -> Iterator[Run]:
    """A run that commits nothing and cannot be resumed: its scratch files go when the block ends.

    They are kept in a hidden folder inside `--scratch`, or else inside the folder `near`, or else
    inside the system's temporary folder.
    """
    with (
        temporary_folder(execution.scratch or near) as folder,
        _started(source, execution, [folder]) as (workers, plan),
    ):
        yield Run(workers, plan, folder, files.join(folder, LISTS), execution.dry_run)


@contextmanager
def _started(
    source: Input, execution: Execution, shared: Sequence[str]
) -> Iterator[tuple[Workers, PartitionPlan]]:
    """Workers that reach the input and the `shared` folders, and a plan that fits them."""
    ends = [] if source.on_driver else source.pieces[:1] + source.pieces[-1:]
    with connect(
        execution,
        large=source.estimated_rows > _LARGE_ROWS,
        shared=shared,
        readable=[uri for piece in ends for uri in piece.uris[:1]],
    ) as workers:
        memory = min(workers.memory, limits().task_memory or workers.memory)
        plan = choose_plan(memory, limits().workers or workers.count, source.estimated_rows)
        yield workers, replace(plan, least_rows=limits().least_rows)


@contextmanager
def _unchanged(job: Job, source: Input) -> Iterator[None]:
    """Refuse if the input changes during the block: it could give wrong rows, or any error."""

    def check() -> None:
        try:
            may_change = source.sources and not source.is_snapshot
            changed = may_change and job.open_input().fingerprint != source.fingerprint
        except (InputError, OSError) as error:
            # As an InputError this would remove the finished work, and the fault may pass.
            raise RunError(
                f"The input cannot be read any more. {str(error).rstrip('.')}. "
                "Finished work is kept: run the same command again to resume."
            ) from None
        if changed:
            raise InputError(
                "The input changed during the run. Run again once it is at rest."
            ) from None

    try:
        yield
    except RunError:
        raise
    except Exception:
        check()
        raise
    check()


def _manifest(
    job: Job,
    source: Input,
    fingerprint: str,
    made_by: Recipe,
    outcome: Outcome,
    seconds: dict[str, float],
) -> Manifest:
    return Manifest(
        job=job.name,
        reco_version=VERSION,
        settings=job.settings | outcome.derived,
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
        derived=list(outcome.derived),
        other_files=list(outcome.other_files),
        recipe=made_by,
        built_on={name: result.fingerprint for name, result in job.built_on.items()},
    )


def memberships_used(counts: Mapping[str, int], names: Mapping[str, str]) -> str:
    """The sentence for `Outcome.used`, in the nouns of the column `names`, which are by role."""
    users, items = plural(noun_of(names["user"], "user")), plural(noun_of(names["item"], "cause"))
    return (
        f"Used {counts['memberships']:,} memberships of {counts['users']:,} {users} "
        f"in {counts['causes']:,} {items}."
    )


def _summary(manifest: Manifest, used: str, out: str, total_seconds: float) -> list[str]:
    counts = manifest.counts
    stages = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in manifest.seconds.items())
    return [
        f"Read {counted(counts['rows_read'], 'row')}: "
        f"{counts['rows_skipped']:,} skipped for a missing id, "
        f"{counts['rows_merged']:,} merged as repeats.",
        used,
        f"Wrote {counted(counts['lists'], 'list')} "
        f"({counted(counts['rows_written'], 'row')}) to {out}.",
        f"Took {total_seconds:.1f} s" + (f": {stages}." if stages else "."),
    ]

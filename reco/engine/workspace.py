"""A run's unfinished work: where it is kept, whether it may be resumed, and its removal."""

import errno
import hashlib
import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict

from reco.config.execution import Execution
from reco.engine.partition_plan import PartitionPlan
from reco.errors import InputError, RecoError, RunError
from reco.progress import say, warn
from reco.storage import files
from reco.storage.files import remove_scratch
from reco.storage.output import Output

SCRATCH_FILES = ("reco-scratch-0/scratch/README.txt", "reco-scratch-0/scratch/plan.json")
"""What a job writes in `--scratch DIR`, as `refuse_overlap` takes it."""

_FULL = (errno.ENOSPC, errno.EDQUOT)
_NOTE = b"Intermediate files of a reco run. They may be deleted when it is not running.\n"


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


class Workspace:
    """OUT's work folder, and with `--scratch DIR` a folder of our own in DIR."""

    def __init__(self, output: Output, execution: Execution) -> None:
        self.output, self._dry = output, execution.dry_run
        self._name_outside = f"reco-scratch-{digest(files.shown(output.uri))[:16]}"
        self._home = output.work
        self._folders = [output.work]
        if execution.scratch is not None:
            self._home = files.join(files.absolute(execution.scratch), self._name_outside)
            self._folders.insert(0, self._home)  # Removed first, while the pointer exists.
        # A dry run keeps apart, so that it never costs a real run its finished work.
        self.scratch = files.join(self._home, "dry-run" if self._dry else "scratch")
        self._pointer = files.join(output.work, "scratch.txt")

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Make the folders. After a dry run or bad input, remove whatever was not here before."""
        new = [uri for uri in self._folders if not files.exists(uri)]
        keep = not self._dry
        try:
            self._make()
            yield
        except InputError:
            keep = False
            raise
        finally:
            if not keep:
                for uri in [self.scratch, *new] if self._dry else new:
                    files.remove(uri)

    def _make(self) -> None:
        # Stale files are removed first, as they may be what filled the disk.
        if self._dry:
            files.remove(self.scratch)
        elif self._remove_scratch_elsewhere():
            say("Starting afresh: the unfinished work was made with another --scratch.")
        with _refusing_unwritable():
            self.output.begin()
            if not self._dry and self._home != self.output.work:
                _write_once(self._pointer, json.dumps(files.shown(self._home)).encode())
            _write_once(files.join(self.scratch, "README.txt"), _NOTE)

    def resume(
        self, key: str, fresh: PartitionPlan, most_memory: float
    ) -> tuple[PartitionPlan, str]:
        """Return the partition plan to follow, and the scratch folder for its files.

        They are an earlier attempt's if it had the same `key` and its tasks fit in `most_memory`
        bytes. The folder is named for the key and the plan, so stale work cannot be mixed in.
        """
        record = files.join(self.scratch, "plan.json")

        def folder(plan: PartitionPlan) -> str:
            return files.join(self.scratch, digest(key, asdict(plan))[:16])

        if files.exists(record):
            reason = "was made from other input or settings, or by another version, or is damaged"
            with suppress(ValueError, TypeError):
                earlier = PartitionPlan(**json.loads(files.read(record).to_pybytes()))
                if files.exists(folder(earlier)):
                    if earlier.memory <= most_memory:
                        return earlier, folder(earlier)
                    reason = "was cut into tasks too large for the memory that each worker now has"
            say(f"Starting afresh: the unfinished work {reason}.")
            files.remove(self.output.staged)
            files.remove(self.scratch)
        files.write(files.join(folder(fresh), "README.txt"), [_NOTE])
        files.write(record, [json.dumps(asdict(fresh)).encode()])
        return fresh, folder(fresh)

    def remove(self) -> None:
        self._remove_scratch_elsewhere()
        for folder in self._folders:
            remove_scratch(folder)

    def _remove_scratch_elsewhere(self) -> bool:
        """Remove the files of an attempt with another `--scratch`. Return whether it left any."""
        earlier = self.output.work
        with suppress(FileNotFoundError, ValueError):
            earlier = str(json.loads(files.read(self._pointer).to_pybytes()))
        if files.shown(earlier) == files.shown(self._home):
            return False
        folder = files.join(earlier, "scratch") if earlier == self.output.work else earlier
        found = False
        # A pointer that was altered, or copied along with OUT, may name another run's folder.
        if earlier == self.output.work or files.name_of(earlier) == self._name_outside:
            try:
                found = files.exists(folder)
                files.remove(folder)
            except (RecoError, OSError):
                warn(f"cannot remove {files.shown(folder)}. Delete it yourself.")
        files.remove(self._pointer)
        return found

    @contextmanager
    def advising(self) -> Iterator[None]:
        """Tell the user what to do after an interruption or a failure of the disk."""
        again = "run the same command again" + ("." if self._dry else " to resume.")
        try:
            yield
        except KeyboardInterrupt as interruption:
            if not self._dry:
                interruption.add_note(f"Finished work is kept: {again}")
            raise
        except OSError as error:
            if error.errno not in _FULL:
                if isinstance(error, BrokenPipeError):
                    raise
                raise RunError(f"{str(error).rstrip('.')}. Put that right, and {again}") from None
            place, remedy = self._full_disk(error.filename and str(error.filename))
            raise RunError(
                f"The disk that holds {files.shown(place)} is full ({error.strerror}). "
                f"Free some space, and {again} {remedy}"
            ) from None

    def _full_disk(self, path: str | None) -> tuple[str, str]:
        """Which of our folders a failed write to `path` was in, and how to move that folder."""
        in_out = str(path).startswith(f"{self.output.uri}/")
        # Making a folder fails at the first of its parents that is missing.
        if path and not (in_out or path.startswith(self._home) or self._home.startswith(path)):
            return path, "Or set TMPDIR, or a worker's --local-directory, to a disk with more room."
        if self._home == self.output.work:
            return self._home, "Or add --scratch DIR, to use a disk with more room."
        if in_out:
            return self.output.uri, "Or choose an OUT with more room."
        return self._home, "Or give --scratch a folder on a disk with more room."


@contextmanager
def temporary_folder(parent: str | None) -> Iterator[str]:
    """A new folder in `parent`, or else in the system's temporary one. It goes afterwards."""
    parent = files.absolute(parent or tempfile.gettempdir())
    is_new = files.is_local(parent) and not os.path.exists(parent)
    # The underscore hides it from whoever reads `parent` as input.
    folder = files.join(parent, f"_reco_scratch-{uuid.uuid4().hex[:16]}")
    try:
        with _refusing_unwritable():
            _write_once(files.join(folder, "README.txt"), _NOTE)
        yield folder
    except OSError as error:
        if error.errno not in _FULL:
            raise
        raise RunError(
            f"The disk that holds {files.shown(str(error.filename or parent))} is full "
            f"({error.strerror}). Free some space, and run the same command again."
        ) from None
    finally:
        files.remove(folder)
        if is_new:
            with suppress(OSError):  # Goes only if nothing else was put in it.
                os.rmdir(parent)


@contextmanager
def _refusing_unwritable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EEXIST, errno.ENOTDIR, errno.EROFS):
            raise
        raise InputError(
            f"Cannot write {error.filename}: {error.strerror}. "
            "OUT and --scratch must be folders that you may write in."
        ) from None


def _write_once(uri: str, content: bytes) -> None:
    if not files.exists(uri):
        files.write(uri, [content])

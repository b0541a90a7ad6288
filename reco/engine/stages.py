"""Running a stage: one task per piece, shard or range, less those that storage shows are done."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import TypeVar

from reco.cluster.connect import Workers
from reco.engine.checkpoints import Assignment, Checkpoint, CheckpointFile, Task, perform, verify
from reco.engine.partition_plan import PartitionPlan
from reco.limits import limits
from reco.progress import Progress, progress, say
from reco.storage import files
from reco.storage.concurrently import concurrently, remove_scratch

T = TypeVar("T", bound=Task)


@dataclass
class Run:
    """One attempt at a job. `scratch` belongs to this input, these settings and this plan."""

    workers: Workers
    plan: PartitionPlan
    scratch: str
    staged: str
    """Where range tasks write their parts."""
    dry: bool
    seconds: dict[str, float] = field(default_factory=dict)
    peak_scratch: int = 0
    """Measured only in a dry run."""
    show_progress: Progress = progress
    """A job of many short stages shows them as one."""

    def uri(self, *names: str) -> str:
        return files.join(self.scratch, *names)

    def stage(
        self,
        name: str,
        function: Callable[[T], Checkpoint],
        count: int,
        tasks: Callable[[], Sequence[T]],
        costs: Sequence[float] | None = None,
        seconds: float = 0.0,
        *,
        on_driver: bool = False,
    ) -> list[Checkpoint]:
        """The checkpoints of `count` tasks, in their order. The costliest start first.

        `tasks` is called only if some are left to do. It may run the stage that feeds this one,
        whose files can therefore go as soon as this one is done.

        `seconds` estimates the whole stage on one core. A default local run moves from threads to
        a cluster when that pays. Tasks that hold a frame must say `on_driver`: they then run on
        Dask's threads in this process, where the frame is, whatever the cluster.
        """
        stored = [self._checkpoint_file(name, number) for number in range(count)]
        checkpoints = self._finished(name, stored)
        if pending := [number for number in range(count) if number not in checkpoints]:
            planned = tasks()
            weights = [max(int(cost), 1) for cost in costs] if costs else [1] * count
            pending.sort(key=lambda number: -weights[number])
            assignments = [
                Assignment(name, n, function, planned[n], stored[n], limits()) for n in pending
            ]
            started, left = time.monotonic(), sum(weights[n] for n in pending)
            seconds *= left / sum(weights)
            finishing = self.workers.map(name, perform, assignments, _label, seconds, on_driver)
            with closing(finishing), self.show_progress(name, left) as advance:
                for position, checkpoint in finishing:
                    checkpoints[pending[position]] = checkpoint
                    advance(weights[pending[position]])
            self.seconds[name] = round(self.seconds.get(name, 0) + time.monotonic() - started, 3)
        return [checkpoints[number] for number in range(count)]

    def _checkpoint_file(self, name: str, number: int) -> CheckpointFile:
        return CheckpointFile(
            self.uri("checkpoints", name, f"{number}.txt"), (self.scratch, self.staged)
        )

    def _finished(self, name: str, stored: list[CheckpointFile]) -> dict[int, Checkpoint]:
        present = {entry.uri for entry in files.list_files(self.uri("checkpoints", name))}
        numbers = [number for number, file in enumerate(stored) if file.uri in present]
        if not numbers:
            return {}
        checks = self.workers.map(f"check-{name}", verify, [stored[n] for n in numbers], str)
        checkpoints = {
            numbers[position]: checkpoint for position, checkpoint in checks if checkpoint
        }
        count, damaged = len(stored), len(numbers) - len(checkpoints)
        rebuilt = f"; {damaged:,} with damaged files will be rebuilt" if damaged else ""
        say(f"Resuming {name}: {len(checkpoints):,} of {count:,} tasks already done{rebuilt}.")
        return checkpoints

    def discard(self, name: str) -> None:
        """Remove a stage that is no longer needed. Its files are in a folder of its name."""
        self._note_peak()
        files.remove(self.uri("checkpoints", name))
        remove_scratch(self.uri(name))

    def keep_first_files(self, name: str, checkpoints: list[Checkpoint]) -> None:
        """Free the disk of all but each task's first file, and leave the stage finished."""
        self._note_peak()

        def trimmed(number: int) -> Checkpoint:
            checkpoint = checkpoints[number]
            if spent := checkpoint.written[1:]:
                checkpoint = Checkpoint(checkpoint.written[:1], checkpoint.facts)
                self._checkpoint_file(name, number).store(checkpoint)
                for each in spent:
                    files.remove(each.uri)
            return checkpoint

        checkpoints[:] = concurrently(trimmed, range(len(checkpoints)))

    def scratch_bytes(self) -> int:
        return sum(entry.size for entry in files.list_files(self.scratch))

    def _note_peak(self) -> None:
        if self.dry:
            self.peak_scratch = max(self.peak_scratch, self.scratch_bytes())


def _label(assignment: Assignment) -> str:
    return assignment.task.label

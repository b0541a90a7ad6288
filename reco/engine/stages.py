"""Stages: a function mapped over ranges, shards or pieces, less what storage shows is done."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar, get_type_hints

from reco.cluster.workers import Workers
from reco.engine.checkpoints import Checkpoint, Task, files_in, perform
from reco.engine.node_cache import Broadcast
from reco.engine.partition_plan import PartitionPlan
from reco.limits import limits
from reco.progress import Progress, progress, say
from reco.storage import files
from reco.storage.files import remove_scratch

T = TypeVar("T")
R = TypeVar("R")


@dataclass
class Run:
    """One attempt at a job. `scratch` belongs to this input, these settings and this plan."""

    workers: Workers
    plan: PartitionPlan
    scratch: str
    staged: str
    """Where the last stage writes its parts."""
    dry: bool
    seconds: dict[str, float] = field(default_factory=dict)
    peak_scratch: int = 0
    """Measured only in a dry run."""
    show_progress: Progress = progress
    """A job of many short stages shows them as one."""

    def uri(self, *names: str) -> str:
        return files.join(self.scratch, *names)

    def within(self, name: str) -> "Run":
        """The run with a scratch folder of its own, so that stages of the same names can recur."""
        return replace(self, scratch=self.uri(name))

    def map(
        self,
        stage: str,
        function: Callable[[T, str], R],
        shares: Sequence[T],
        *,
        costs: Sequence[float] | None = None,
        seconds: float = 0.0,
        on_driver: bool = False,
        uri_of: Callable[[int], str] | None = None,
    ) -> list[R]:
        """Call `function(share, uri)` on the workers for each share, and return the results.

        The function writes its files at or below `uri`, which is in scratch unless `uri_of` gives
        another for the share's number. Its return annotation says how to read a checkpoint back.
        Bind what all tasks need with `partial`: its arrays reach each machine once, read-only.

        Only shares without a checkpoint are looked up, the highest `costs` first. A share's
        `label`, if it has one, names it in errors. `seconds` estimates the stage on one core: a
        default local run moves from threads to a cluster when that pays. Shares that hold a frame
        need `on_driver`, which runs them on Dask's threads in this process.
        """
        plain = function.func if isinstance(function, partial) else function
        result_type, count = get_type_hints(plain)["return"], len(shares)
        checkpoints = [self._checkpoint(stage, n, result_type) for n in range(count)]
        results: dict[int, R] = self._finished(stage, checkpoints)
        if pending := [number for number in range(count) if number not in results]:
            weights = [max(int(cost), 1) for cost in costs] if costs else [1] * count
            pending.sort(key=lambda number: -weights[number])
            shared = Broadcast.write(self.uri(stage, "shared"), function)

            def task(number: int) -> Task[R]:
                share, uri = shares[number], (uri_of or partial(self._uri_of, stage))(number)
                label = getattr(share, "label", f"shard {number + 1} of {count}")
                call = partial(_call, shared, share, uri)
                return Task(stage, number, label, call, checkpoints[number], limits())

            tasks = [task(number) for number in pending]
            started, left = time.monotonic(), sum(weights[number] for number in pending)
            seconds *= left / sum(weights)
            finishing = self.workers.map(stage, perform, tasks, str, seconds, on_driver)
            with closing(finishing), self.show_progress(stage, left) as advance:
                for position, result in finishing:
                    results[pending[position]] = result
                    advance(weights[pending[position]])
                    self._flush_staged(result)
            self.seconds[stage] = round(self.seconds.get(stage, 0) + time.monotonic() - started, 3)
        return [results[number] for number in range(count)]

    def _flush_staged(self, result: object) -> None:
        """Parts reach the disk while others are made, so that the commit need not wait for them."""
        for file in files_in(result):
            if files.parent(file.uri) == self.staged:
                files.flush(file.uri)

    def _uri_of(self, stage: str, number: int) -> str:
        return self.uri(stage, str(number))

    def _checkpoint(self, stage: str, number: int, result_type: Any) -> Checkpoint[Any]:
        uri = self.uri("checkpoints", stage, f"{number}.txt")
        return Checkpoint(uri, result_type, (self.scratch, self.staged))

    def _finished(self, stage: str, checkpoints: list[Checkpoint[R]]) -> dict[int, R]:
        present = {entry.uri for entry in files.list_files(self.uri("checkpoints", stage))}
        numbers = [number for number, each in enumerate(checkpoints) if each.uri in present]
        if not numbers:
            return {}
        found = [checkpoints[number] for number in numbers]
        loading = self.workers.map(f"check-{stage}", Checkpoint[R].load, found, str)
        results = {numbers[place]: result for place, result in loading if result is not None}
        count, damaged = len(checkpoints), len(numbers) - len(results)
        rebuilt = f"; {damaged:,} with damaged files will be rebuilt" if damaged else ""
        say(f"Resuming {stage}: {len(results):,} of {count:,} tasks already done{rebuilt}.")
        return results

    def discard(self, stage: str) -> None:
        """Remove the files and checkpoints of a stage that is no longer needed."""
        self._note_peak()
        files.remove(self.uri("checkpoints", stage))
        remove_scratch(self.uri(stage))

    def trim(self, stage: str, results: list[R], trimmed: Callable[[R], R]) -> None:
        """Replace a stage's results by ones that name fewer files, and remove the other files."""
        self._note_peak()

        changes = []
        for number, old in enumerate(results):
            new = results[number] = trimmed(old)
            if spent := set(files_in(old)) - set(files_in(new)):
                changes.append((self._checkpoint(stage, number, type(new)), new, spent))
        if changes:
            list(self.workers.map(f"trim-{stage}", _trim, changes, lambda _: "freeing scratch"))

    def scratch_bytes(self) -> int:
        return sum(entry.size for entry in files.list_files(self.scratch))

    def _note_peak(self) -> None:
        if self.dry:
            self.peak_scratch = max(self.peak_scratch, self.scratch_bytes())


def _call(function: Broadcast[Callable[[T, str], R]], share: T, uri: str) -> R:
    return function.load()(share, uri)


def _trim(change: tuple[Checkpoint[R], R, set[files.Stored]]) -> None:
    checkpoint, result, spent = change
    checkpoint.store(result)
    for file in spent:
        files.remove(file.uri)

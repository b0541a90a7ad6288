"""Faults scripted per stage, task and attempt, from outside the product.

As a program, this is the `reco` command under a script: `scripts.py SCRIPT.json ARGUMENTS...`.
"""

import dataclasses
import errno
import json
import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from reco.engine import checkpoints, runner, stages
from reco.engine.partition_plan import PartitionPlan
from reco.inputs.source import open_input
from reco.storage import files

PIECE_ROWS = 500


def cut_finely(assign):
    """Have tiny data make several tasks in every stage. `assign` is like `setattr`."""
    assign(open_input, "__defaults__", (PIECE_ROWS,))
    assign(
        runner, "choose_plan", lambda *_: PartitionPlan(memory=400_000, workers=1, least_rows=250)
    )


@dataclass
class Script:
    """A fault strikes when its task has written its files, and not yet its checkpoint."""

    folder: str
    faults: list = field(default_factory=list)
    """(stage, task number, name of a method here, how many attempts it strikes)."""

    def install(self, assign):
        cut_finely(assign)
        assign(stages, "perform", self.perform)

    def perform(self, assignment):
        *_, stage, name = files.shown(assignment.slot.uri).split("/")
        task = (stage, int(name.removesuffix(".txt")))

        def function(record):
            self._log("started", task)
            checkpoint = assignment.function(record)
            for *target, fault, attempts in self.faults:
                if tuple(target) == task and self.tasks("started").count(task) <= attempts:
                    getattr(self, fault)()
            return checkpoint

        checkpoint = checkpoints.perform(dataclasses.replace(assignment, function=function))
        self._log("finished", task)
        return checkpoint

    def _log(self, event, task):
        with Path(self.folder, event).open("a") as log:
            log.write("{} {}\n".format(*task))

    def tasks(self, event):
        """Each (stage, number) that has "started" or "finished", once for every time."""
        log = Path(self.folder, event)
        lines = log.read_text().splitlines() if log.exists() else []
        return [(stage, int(number)) for stage, number in map(str.split, lines)]

    def clear(self):
        """Forget the faults and the log. Return the tasks that had finished."""
        finished = set(self.tasks("finished"))
        self.faults.clear()
        for event in ("started", "finished", "hanging"):
            Path(self.folder, event).unlink(missing_ok=True)
        return finished

    def interrupt(self):
        raise KeyboardInterrupt

    def no_space(self):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def die(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def hang(self):
        Path(self.folder, "hanging").touch()
        time.sleep(120)

    def fill_disk(self):
        """Only ever in the small filesystem that a test has mounted."""
        disk = Path(self.folder, "disk")
        assert disk.is_mount()
        with suppress(OSError), (disk / "ballast").open("ab", buffering=0) as ballast:
            while True:
                ballast.write(bytes(4096))


if __name__ == "__main__":
    from reco.cli.main import main
    from tests.faults import scripts  # Under the name by which workers import it.

    # A shell starts its background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    scripts.Script(**json.loads(sys.argv.pop(1))).install(setattr)
    main()

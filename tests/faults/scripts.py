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

from reco.engine import checkpoints, stages
from reco.limits import Limits, use_limits

PIECE_ROWS = 500
FINE = Limits(piece_rows=PIECE_ROWS, least_rows=250, task_memory=400_000, workers=1)
"""Under these, tiny data makes several tasks in every stage."""


@dataclass
class Script:
    """A fault strikes when its task has written its files, and not yet its checkpoint."""

    folder: str
    faults: list = field(default_factory=list)
    """(stage, task number, name of a method here, how many attempts it strikes)."""

    def install(self, assign):
        """`assign` is like `setattr`."""
        assign(stages, "perform", self.perform)

    def perform(self, assignment):
        task = (assignment.stage, assignment.number)

        def call():
            self._log("started", task)
            result = assignment.call()
            for *target, fault, attempts in self.faults:
                if tuple(target) == task and self.tasks("started").count(task) <= attempts:
                    getattr(self, fault)()
            return result

        result = checkpoints.perform(dataclasses.replace(assignment, call=call))
        uris = [assignment.checkpoint.uri, *(file.uri for file in checkpoints.files_in(result))]
        Path(self.folder, "files of {} {}".format(*task)).write_text(json.dumps(uris))
        self._log("finished", task)
        return result

    def files_of(self, stage, number):
        """The paths of a finished task's checkpoint, and then of the files that it wrote."""
        uris = json.loads(Path(self.folder, f"files of {stage} {number}").read_text())
        return [Path(uri) for uri in uris]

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
    with use_limits(FINE):
        main()

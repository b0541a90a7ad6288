"""Cluster classes whose machines are files in a folder: `NAME.up` exists while one would bill.

They fail as dask-cloudprovider's do. A machine bills before its request is answered, and closing
one whose request has no answer raises a TypeError.
"""

import asyncio
import logging
import time
from pathlib import Path

from distributed import Scheduler, SpecCluster
from distributed.deploy import ProcessInterface


def running(folder):
    return sorted(path.stem for path in Path(folder).glob("*.up"))


class Machine(ProcessInterface):
    """`script` maps a machine's name to `refused`, `slow`, `silent`, `unreachable` or `stuck`."""

    def __init__(self, scheduler=None, *, name, folder, script):
        super().__init__()
        self.name, self.folder, self.fate = name, Path(folder), script.get(str(name))
        self.instance = None

    async def request(self):
        if self.fate == "refused":
            raise OSError("InsufficientInstanceCapacity")
        (instance := self.folder / f"{self.name}.up").touch()
        if self.fate in ("slow", "silent"):
            await self.pause("requested", forever=self.fate == "silent")
        self.instance = {"file": instance}

    async def pause(self, event, forever=False):
        """Tell the test, and go on a little after it has acted."""
        (self.folder / event).touch()
        while forever or not (self.folder / "acted").exists():
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.2)

    async def start(self):
        await self.request()
        self.address = "127.0.0.1"
        await super().start()

    async def close(self):
        instance = self.instance["file"]
        if self.fate == "stuck":
            raise OSError("UnauthorizedOperation")
        if self.fate == "slow to close":
            await self.pause("closing")
        await asyncio.sleep(0.05)
        instance.unlink(missing_ok=True)
        await super().close()


class SchedulerMachine(Machine):
    server = None

    async def start(self):
        await self.request()
        if self.fate == "unreachable":
            self.address = "tcp://127.0.0.1:9"
            await self.pause("booting", forever=True)
        self.server = await Scheduler(
            host="127.0.0.1", port=0, dashboard=False, dashboard_address="127.0.0.1:0"
        )
        self.address = self.server.address
        await ProcessInterface.start(self)

    async def close(self):
        if self.server:
            await self.server.close()
        await super().close()


class Cloud(SpecCluster):
    def __init__(self, folder, script, n_workers=0):
        options = {"folder": folder, "script": script}
        worker = {"cls": Machine, "options": options}
        super().__init__(
            scheduler={"cls": SchedulerMachine, "options": {"name": "scheduler", **options}},
            workers=dict.fromkeys(range(n_workers), worker),
            worker=worker,
            silence_logs=logging.CRITICAL,
        )


class Hosted:
    """Like Coiled: no `SpecCluster`, and a constructor that waits until the cluster is deleted."""

    def __init__(self, folder, script):
        (instance := Path(folder, "cluster.up")).touch()
        Path(folder, "requested").touch()
        while not Path(folder, "acted").exists():
            time.sleep(0.01)
        time.sleep(0.2)
        self.instance = instance
        while instance.exists():
            time.sleep(0.01)
        raise OSError("The cluster was stopped")

    def __exit__(self, *error):
        self.instance.unlink(missing_ok=True)

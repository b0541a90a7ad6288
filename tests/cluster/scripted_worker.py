"""A worker's preload script. It logs each stage worked on, and can signal itself as one begins."""

import os
import signal

from dask.utils import key_split
from distributed import WorkerPlugin


class Script(WorkerPlugin):
    def transition(self, key, start, finish, **details):
        if finish == "memory":
            print(f"finished {key_split(key)}", flush=True)
        if finish == "executing" and (name := os.environ.pop(f"AT_{key_split(key).upper()}", None)):
            os.kill(os.getpid(), signal.Signals[name])


async def dask_setup(worker):
    await worker.plugin_add(Script(), name="script")

"""Recording what each task and the driver did in one real local run, for `simulation` to replay."""

import io
import sys
import time
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from unittest.mock import patch

import pyarrow as pa

from reco.cluster.local import LocalWorkers
from reco.engine import node_cache
from reco.limits import limits, use_limits
from reco.storage import files
from reco.storage.array_files import ArrayFile

_current = ContextVar("trace", default=None)
_open_file, _write, _map = files.open_file, files.write, ArrayFile.map
_remove_scratch = files.remove_scratch
_nearby, _write_nearby = node_cache.nearby, node_cache.write_nearby
_once_each, _map_stage = node_cache.once_each, LocalWorkers.map


@dataclass
class Trace:
    """What one task did, or the driver between two stages."""

    seconds: float = 0.0
    """Without the time spent on `node_steps`, or waiting for them."""
    read: dict = field(default_factory=dict)
    """For each file: [bytes, requests]. A mapped array counts as read whole."""
    written: dict = field(default_factory=dict)
    """For each file: its bytes."""
    cached: dict = field(default_factory=dict)
    """For each file that it asks the node cache for: its bytes."""
    kept: list = field(default_factory=list)
    """The files that it leaves in the node cache as it writes them."""
    node_steps: dict = field(default_factory=dict)
    """For each step that a machine does once: its seconds, or 0 if another task did it."""

    def note_read(self, uri, size):
        size_before, requests = self.read.get(uri, (0, 0))
        self.read[uri] = [size_before + size, requests + 1]


@contextmanager
def recorded(cut_for):
    """Yield a recording, as plain JSON data. It is complete once the block has run a job.

    The job is cut into tasks as for `cut_for` workers, whatever number really runs them.
    """
    recording = {"cut_for": cut_for, "stages": []}
    driver, since = Trace(), time.perf_counter()

    def map_stage(workers, stage, function, tasks, label, seconds=0.0, on_driver=False):
        nonlocal driver, since
        driver.seconds += time.perf_counter() - since
        traces, traced = [None] * len(tasks), partial(_traced, function)
        running = _map_stage(workers, stage, traced, tasks, label, seconds, on_driver)
        for position, (result, trace) in running:
            traces[position] = trace
            yield position, result
        recording["stages"].append({"name": stage, "driver": asdict(driver), "tasks": traces})
        driver, since = Trace(), time.perf_counter()
        _current.set(driver)

    with (
        use_limits(replace(limits(), workers=cut_for)),
        patch.object(LocalWorkers, "map", map_stage),
        _watching(driver),
    ):
        yield recording
    driver.seconds += time.perf_counter() - since
    recording["stages"].append({"name": "commit", "driver": asdict(driver), "tasks": []})


def _traced(function, task):
    trace, started = Trace(), time.perf_counter()
    with _watching(trace):
        result = function(task)
    trace.seconds += time.perf_counter() - started
    return result, asdict(trace)


@contextmanager
def _watching(trace):
    with ExitStack() as stack:
        stack.callback(_current.reset, _current.set(trace))
        if files.open_file is _open_file:  # On the driver's threads the hooks are in place already.
            stack.enter_context(patch.object(ArrayFile, "map", _watched_map))
            stack.enter_context(
                patch.multiple(files, open_file=_watched_open, write=_watched_write)
            )
            hooks = [
                ("nearby", _nearby, _watched_nearby),
                ("write_nearby", _write_nearby, _watched_write_nearby),
                ("once_each", _once_each, _watched_steps),
                ("remove_scratch", _remove_scratch, _watched_removal),
            ]
            for module in [each for name, each in sys.modules.items() if name.startswith("reco.")]:
                for name, original, hook in hooks:
                    if vars(module).get(name) is original:
                        stack.enter_context(patch.object(module, name, hook))
        yield


def _trace():
    """A thread that a library started has none, and what it does is not recorded."""
    return _current.get() or Trace()


class _CountingFile(io.RawIOBase):
    def __init__(self, uri):
        self._uri, self._file, self._trace = uri, _open_file(uri), _trace()

    def readable(self):
        return True

    def seekable(self):
        return True

    def seek(self, offset, whence=io.SEEK_SET):
        return self._file.seek(offset, whence)

    def read(self, size=-1):
        return self.read_buffer(size).to_pybytes()

    def read_buffer(self, size=-1):
        content = self._file.read_buffer(None if size < 0 else size)
        self._trace.note_read(self._uri, content.size)
        return content


def _watched_open(uri):
    return pa.PythonFile(_CountingFile(uri), mode="r")


def _watched_write(uri, chunks, **options):
    stored = _write(uri, chunks, **options)
    _trace().written[uri] = stored.size
    return stored


def _watched_map(file, name):
    array = _map(file, name)
    _trace().note_read(file.uri, array.nbytes)
    return array


def _watched_nearby(stored):
    _trace().cached.update((each.uri, each.size) for each in stored)
    return _nearby(stored)


def _watched_write_nearby(uri, chunks):
    _trace().kept.append(uri)
    return _write_nearby(uri, chunks)


def _watched_removal(folder):
    """A local disk is slow to free pages. To a store, it is a listing and a batch of deletions."""
    trace, started = _trace(), time.perf_counter()
    _remove_scratch(folder)
    trace.seconds -= time.perf_counter() - started
    trace.read[folder] = [0, 2]


def _watched_steps(folder, steps):
    trace, started = _trace(), time.perf_counter()

    def timed(name, step):
        begun = time.perf_counter()
        step()
        trace.node_steps[f"{folder}/{name}"] = time.perf_counter() - begun

    for name, _ in steps:
        trace.node_steps.setdefault(f"{folder}/{name}", 0.0)
    _once_each(folder, [(name, partial(timed, name, step)) for name, step in steps])
    trace.seconds -= time.perf_counter() - started

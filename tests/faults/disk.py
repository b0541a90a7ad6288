"""Watching, recording and damaging what a run keeps on disk."""

import os
import shutil
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest


def contents(folder):
    """Every file below a folder, with its bytes."""
    paths = (f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names)
    return {path.removeprefix(f"{folder}/"): Path(path).read_bytes() for path in paths}


def restore(out, state):
    shutil.rmtree(out)
    for name, content in state.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_bytes(content)


@contextmanager
def before_each_change(action):
    """Files appear by renaming, so these calls separate all the states that a reader can see."""
    one_at_a_time = threading.RLock()

    def watched(call):
        def change(*arguments, **options):
            with one_at_a_time:  # The driver removes files on several threads.
                action()
                return call(*arguments, **options)

        return change

    with pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, watched(getattr(os, name)))
        yield


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def empty(path):
    os.truncate(path, 0)


def alter(path):
    """One bit, with the size and times as they were."""
    content, before = bytearray(path.read_bytes()), path.stat()
    content[-len(content) // 8] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def damage_each_folder(work, damage):
    """The first file of each: of every stage's output, of its checkpoints, and of the parts."""
    for folder, _, names in os.walk(work):
        if names := sorted(set(names) - {"plan.json", "README.txt"}):
            damage(Path(folder, names[0]))

"""How much memory and how many cores this process could take, inside its container's limits."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

# For each cgroup version: the limit file, the usage file and the statistics' prefix.
_MEMORY_FILES = {
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    2: ("memory.max", "memory.current", ""),
}
# The files that hold the time allowed and its period.
_QUOTA_FILES = {1: ("cpu.cfs_quota_us", "cpu.cfs_period_us"), 2: ("cpu.max",)}


def free_memory(root: Path = Path("/")) -> int:
    room = int(psutil.virtual_memory().available)
    for version, folder in _cgroups(root, "memory"):
        limit, usage, prefix = _MEMORY_FILES[version]
        # A container sees only some of these folders, and no limit reads "max".
        with suppress(OSError, ValueError):
            unused = int((folder / limit).read_text()) - int((folder / usage).read_text())
            words = (folder / "memory.stat").read_text().split()
            stat = dict(zip(words[::2], words[1::2], strict=True))
            cache = sum(int(stat.get(f"{prefix}{n}active_file", 0)) for n in ("", "in"))
            room = min(room, max(0, unused + cache))
    return room


def cores(root: Path = Path("/")) -> int:
    """Dask has such a count too, but a small job starts before Dask has loaded."""
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for version, folder in _cgroups(root, "cpu"):
        with suppress(OSError, ValueError):
            texts = [(folder / name).read_text() for name in _QUOTA_FILES[version]]
            quota, period = map(int, " ".join(texts).split())
            if quota > 0:
                count = min(count, math.ceil(quota / period))
    return count


def _cgroups(root: Path, controller: str) -> Iterator[tuple[int, Path]]:
    """Versions and folders. A limit may sit on any ancestor, as under SLURM or systemd."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controllers, own = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            version, mount = (1, controller) if controllers else (2, "")
            for group in [Path(own), *Path(own).parents]:
                yield version, root / "sys/fs/cgroup" / mount / group.relative_to("/")

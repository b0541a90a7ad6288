"""How much memory this process could still take, inside its container's limits."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

# For each controller as /proc names it: its mount, limit file, usage file and statistics' prefix.
_CGROUP_FILES = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current", ""),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def free_memory(root: Path = Path("/")) -> int:
    return min([int(psutil.virtual_memory().available), *_room_in_cgroups(root)])


def _room_in_cgroups(root: Path) -> Iterator[int]:
    """A limit may sit on any ancestor, as under SLURM or systemd."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controller, own = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        mount, limit, usage, prefix = _CGROUP_FILES[controller]
        for group in [Path(own), *Path(own).parents]:
            folder = root / mount / group.relative_to("/")
            # A container sees only some of these folders, and no limit reads "max".
            with suppress(OSError, ValueError):
                room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                words = (folder / "memory.stat").read_text().split()
                stat = dict(zip(words[::2], words[1::2], strict=True))
                cache = sum(int(stat.get(f"{prefix}{n}active_file", 0)) for n in ("", "in"))
                yield max(0, room + cache)

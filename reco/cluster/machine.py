"""This machine: its memory and cores inside a container's limits, and its quirks.

The command imports this before NumPy, which reads its settings only once.
"""

import ctypes
import math
import os
import re
from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import psutil

# For each cgroup version: the limit file, the usage file and the statistics' prefix.
_MEMORY_FILES = {
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    2: ("memory.max", "memory.current", ""),
}
# The files that hold the time allowed and its period.
_QUOTA_FILES = {1: ("cpu.cfs_quota_us", "cpu.cfs_period_us"), 2: ("cpu.max",)}
_ZEN_4 = re.compile(r"AuthenticAMD\ncpu family\s*: 25\n.* avx512f ", re.DOTALL)
_AVX512_BEFORE_NUMPY_2_4 = "AVX512F AVX512CD AVX512_SKX AVX512_CLX AVX512_CNL AVX512_ICL"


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
    """Unlike Dask's count, this heeds a quota on a parent cgroup, as SLURM and systemd set."""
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


def keep_freed_memory() -> None:
    """Once glibc has freed one block this large, it keeps smaller ones for reuse.

    A cluster's workers get the same from their environment.
    """
    bytes(32_000_000)


def return_freed_memory() -> None:
    with suppress(AttributeError):  # Only glibc has this call.
        ctypes.CDLL(None).malloc_trim(0)


def avoid_slow_instructions(
    environment: MutableMapping[str, str], cpuinfo: str = "/proc/cpuinfo"
) -> None:
    """Keep NumPy to AVX2 on AMD's Zen 4, unless the user has chosen its instructions.

    Zen 4 runs one instruction of NumPy's AVX-512 sort in microcode, which makes that sort about
    five times as slow as the AVX2 one: https://github.com/numpy/x86-simd-sort/issues/6
    """
    if environment.keys() & {"NPY_ENABLE_CPU_FEATURES", "NPY_DISABLE_CPU_FEATURES"}:
        return
    with suppress(OSError), open(cpuinfo) as lines:
        if _ZEN_4.search("".join(takewhile(str.strip, lines))):
            environment.update(_without_avx512())


def _without_avx512() -> dict[str, str]:
    from importlib.metadata import version  # Slow to load, and few machines get here.

    if tuple(map(int, version("numpy").split(".")[:2])) >= (2, 4):
        return {"NPY_ENABLE_CPU_FEATURES": "X86_V3"}
    # Earlier versions do not know that name, and enabling only it would turn AVX2 off.
    return {"NPY_DISABLE_CPU_FEATURES": _AVX512_BEFORE_NUMPY_2_4}

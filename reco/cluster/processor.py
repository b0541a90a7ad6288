"""Steering NumPy off instructions that this processor has, but runs slowly."""

import re
from collections.abc import MutableMapping
from contextlib import suppress
from itertools import takewhile

_ZEN_4 = re.compile(r"AuthenticAMD\ncpu family\s*: 25\n.* avx512f ", re.DOTALL)


def avoid_slow_instructions(
    environment: MutableMapping[str, str], cpuinfo: str = "/proc/cpuinfo"
) -> None:
    """NumPy reads the environment once, when it is imported.

    AMD's Zen 4 runs one instruction of NumPy's AVX-512 sort in microcode, which makes that sort
    about five times as slow as the AVX2 one: https://github.com/numpy/x86-simd-sort/issues/6
    """
    if "NPY_DISABLE_CPU_FEATURES" in environment:  # NumPy refuses to load with both set.
        return
    with suppress(OSError), open(cpuinfo) as lines:
        if _ZEN_4.search("".join(takewhile(str.strip, lines))):
            environment.setdefault("NPY_ENABLE_CPU_FEATURES", "X86_V3")

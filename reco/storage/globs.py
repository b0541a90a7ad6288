"""Which files a folder or a glob stands for. Paths are given as lists of names."""

import fnmatch
import re
from collections.abc import Sequence

_BESIDE_DATA = (".crc", "_$folder$")


def has_wildcard(text: str) -> bool:
    return re.search(r"[*?[]", text) is not None


def is_hidden(name: str) -> bool:
    """Whether this is what Spark, Hive or a file manager puts beside the data."""
    is_marked = name.startswith(".") or (name.startswith("_") and "=" not in name)
    return is_marked or name.endswith(_BESIDE_DATA)


def matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    """Whether the patterns match this path or a folder above it. Hidden names must be spelled."""
    if not patterns or not names:
        return not any(map(is_hidden, names)) and all(each == "**" for each in patterns)
    if patterns[0] == "**":
        deeper = not is_hidden(names[0]) and matches(names[1:], patterns)
        return deeper or matches(names, patterns[1:])
    visible = not is_hidden(names[0]) or is_hidden(patterns[0])
    return (
        visible and fnmatch.fnmatchcase(names[0], patterns[0]) and matches(names[1:], patterns[1:])
    )

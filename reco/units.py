"""Counts, nouns, sizes in bytes and durations, as people write them."""

import re

_PREFIXES = "kmgt"


def parse_bytes(value: object) -> int:
    """`8GB` is 8 × 1000³ bytes and `8GiB` is 8 × 1024³. A bare number counts bytes."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if not found:
        raise ValueError(f"{value!r} is not a size; write it like 8GB or 512MiB.")
    number, prefix, binary = found.groups()
    power = _PREFIXES.index(prefix) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def format_bytes(size: float) -> str:
    """Rounded up, so that a size given as the least that would do really does."""
    if size >= 1e9:
        return f"{-(-size // 1e8) / 10:g}GB"
    if size >= 1e6:
        return f"{-(-size // 1e6):g}MB"
    if size >= 1e3:
        return f"{-(-size // 1e3):g}kB"
    return f"{size:.0f} bytes"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def parse_duration(text: str) -> float | None:
    """The seconds in `90m`, `24h`, `30d` or the like. None if the text is not such a duration."""
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *(min|[smhdw])", text.strip())
    seconds = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
    return float(found[1]) * seconds[found[2]] if found else None


_ID_SUFFIX = re.compile(r"(?i:[ _.-]id)$|(?<=[a-z])I[dD]$")


def noun_of(column: str | None, default: str) -> str:
    """`product_id` and `productID` give "product", and `sku` stays. A position gives `default`."""
    noun = _ID_SUFFIX.sub("", column or "").replace("_", " ").strip()
    return noun if re.search(r"[^\W\d]", noun) else default


def plural(noun: str) -> str:
    if re.search("[^aeiou]y$", noun):
        return noun[:-1] + "ies"
    if re.search("(ss|x|ch|sh)$", noun):
        return noun + "es"
    return noun if noun.endswith("s") else noun + "s"

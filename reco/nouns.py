"""What to call the things in an id column, in the user's own words."""

import re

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

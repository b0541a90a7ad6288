"""Finding integers in a catalogue that is known to hold them, several times faster than Arrow."""

from collections.abc import Callable

import numpy as np

from reco.types import Array

LOOKUP_SPAN = 1 << 23
"""Integers within this span of each other are looked up in a plain array, without hashing."""
ODD_MULTIPLIER = 0x9E3779B97F4A7C15
"""2⁶⁴ over the golden ratio. A product's leading bits are a good hash."""


def id_lookup(known: Array, multiplier: int = ODD_MULTIPLIER) -> Callable[[Array], Array]:
    """A function that maps int64 keys to their positions (int32) in `known`.

    `known` is ascending, distinct and not empty. A key that it lacks gets a wrong position.

    Keys far apart are hashed to slots. The few that share a slot go to a smaller table, with
    another hash.
    """
    places = np.arange(len(known), dtype=np.int32)
    if (span := int(known[-1]) - int(known[0])) < LOOKUP_SPAN:
        table = np.zeros(span + 1, np.int32)
        table[known - known[0]] = places
        return lambda wanted: table.take(wanted - known[0], mode="clip")

    bits = len(known).bit_length() + 2

    def slots_of(wanted: Array) -> Array:
        return (wanted.view(np.uint64) * np.uint64(multiplier) >> (64 - bits)).view(np.int64)

    table, slots = np.zeros(1 << bits, np.int32), slots_of(known)
    table[slots] = places
    table[slots[table.take(slots) != places]] = -1
    sharing = np.flatnonzero(table.take(slots) < 0)
    if not len(sharing):
        return lambda wanted: table.take(slots_of(wanted))
    find_sharing = id_lookup(known.take(sharing), multiplier * ODD_MULTIPLIER % 2**64)

    def find(wanted: Array) -> Array:
        found = table.take(slots_of(wanted))
        unsure = np.flatnonzero(found < 0)
        found[unsure] = sharing.take(find_sharing(wanted.take(unsure)))
        return found

    return find

"""Noticing when causes with one or two members fill the lists, as chance lets them."""

from collections.abc import Mapping

import numpy as np

from reco.config.similar import Similar
from reco.kernels.matrices import TopN
from reco.kernels.measures import MEASURES
from reco.kernels.ragged import offsets_of, spans, sum_by_row
from reco.nouns import noun_of, plural
from reco.types import Array, Mask

_LEADING = 10
_LEAST_LISTS, _LEAST_SHARE = 10, 0.1


def is_rare(sizes: Array) -> Mask:
    return sizes <= 2


def tally_rare(lists: TopN, rare: Mask) -> dict[str, int]:
    """Count the lists in which rare causes take half or more of the leading places."""
    leading = np.minimum(lists.lengths, _LEADING)
    columns = lists.columns.take(spans(offsets_of(lists.lengths)[:-1], leading))
    taken = sum_by_row(rare.take(columns), offsets_of(leading))
    return {"filled by rare": int(np.count_nonzero((taken > 0) & (2 * taken >= leading)))}


def warn_of_rare(
    tallies: Mapping[str, int], lists: int, settings: Similar, id_column: str
) -> list[str]:
    filled = tallies["filled by rare"]
    if filled < max(_LEAST_LISTS, _LEAST_SHARE * lists):
        return []
    is_causes = settings.of == "causes"
    nouns = plural(noun_of(id_column, "cause" if is_causes else "user"))
    remedies = ["--min-members 3" if is_causes else "--min-common 3"]
    if "shrink" in MEASURES[settings.measure].parameters:
        remedies.append(f"--shrink {max(10, 2 * settings.shrink):g}")
    return [
        f"{nouns} with only one or two {'members' if is_causes else 'memberships'} take "
        f"half or more of the first {_LEADING} places in {filled:,} of the {lists:,} lists. "
        f"Such pairs are mostly chance. Try {' or '.join(remedies)}."
    ]

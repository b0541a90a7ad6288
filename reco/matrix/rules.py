"""Which causes may be listed, from the files that the options name."""

import numpy as np

from reco.config.recommend import Recommend
from reco.config.similar import Similar
from reco.errors import InputError
from reco.inputs.tables import read_ids
from reco.kernels.allowed import Allowed
from reco.progress import say
from reco.storage import files, keys
from reco.types import IdType, Keys


def rule_files(settings: Similar | Recommend) -> dict[str, str]:
    """The absolute location of each file that the rules name, by its option."""
    return {"exclude": files.absolute(settings.exclude)} if settings.exclude else {}


def rule_fingerprints(settings: Similar | Recommend) -> list[str]:
    """By content, so that an export that is written again unchanged causes no new run."""
    fingerprints = []
    for uri in rule_files(settings).values():
        if not (entries := files.list_files(uri)):
            raise InputError(f"--exclude: {files.shown(uri)} does not exist.")
        fingerprints.append(f"{files.checksum(files.read(entry.uri) for entry in entries):08x}")
    return fingerprints


def allowed_causes(
    settings: Similar | Recommend, catalogue: Keys, id_type: IdType, id_column: str
) -> Allowed:
    listable = np.ones(len(catalogue), bool)
    if settings.exclude:
        given = read_ids(
            settings.exclude, id_type, lambda _: catalogue, settings.encoding, id_column
        )
        listable = ~keys.is_among(catalogue, given)
        say(f"Excluding {np.count_nonzero(~listable):,} of the input's ids as neighbours.")
    return Allowed(listable)

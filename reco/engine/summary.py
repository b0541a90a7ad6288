"""The lines that close a run."""

from collections.abc import Mapping

from reco.config.filtering import filters_in_force
from reco.nouns import noun_of, plural
from reco.storage.manifest import Manifest
from reco.units import counted


def memberships_used(counts: Mapping[str, int], names: Mapping[str, str]) -> str:
    """In the words of the input, whose column `names` are by role."""
    users, causes = plural(noun_of(names["user"], "user")), plural(noun_of(names["item"], "cause"))
    return (
        f"Used {counts['memberships']:,} memberships of {counts['users']:,} {users} "
        f"in {counts['causes']:,} {causes}."
    )


def summary(manifest: Manifest, used: str, out: str, total_seconds: float) -> list[str]:
    counts = manifest.counts
    stages = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in manifest.seconds.items())
    return [
        f"Read {counted(counts['rows_read'], 'row')}: "
        f"{counts['rows_skipped']:,} skipped for a missing id, "
        f"{counts['rows_merged']:,} merged as repeats.",
        used,
        f"Wrote {counted(counts['lists'], 'list')} "
        f"({counted(counts['rows_written'], 'row')}) to {out}.",
        f"Took {total_seconds:.1f} s" + (f": {stages}." if stages else "."),
    ]


def warnings_of(manifest: Manifest) -> list[str]:
    if manifest.counts["lists"]:
        return []
    filters = filters_in_force(manifest.settings)
    return [f"Every list is empty: there is nothing to list{filters and ' under '}{filters}."]

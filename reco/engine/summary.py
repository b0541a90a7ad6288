"""The lines that close a run."""

from reco.config.filtering import filters_in_force
from reco.storage.manifest import Manifest
from reco.units import counted

_USED_MEMBERSHIPS = "Used {memberships:,} memberships of {users:,} users in {causes:,} causes."
_USED_EDGES = "Used {memberships:,} edges from {users:,} nodes to {causes:,}."


def summary(manifest: Manifest, out: str, total_seconds: float) -> list[str]:
    counts = manifest.counts
    stages = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in manifest.seconds.items())
    lines = [
        f"Read {counted(counts['rows_read'], 'row')}: "
        f"{counts['rows_skipped']:,} skipped for a missing id, "
        f"{counts['rows_merged']:,} merged as repeats.",
        (_USED_EDGES if manifest.job == "suggest" else _USED_MEMBERSHIPS).format_map(counts),
        f"Wrote {counted(counts['lists'], 'list')} "
        f"({counted(counts['rows_written'], 'row')}) to {out}.",
        f"Took {total_seconds:.1f} s" + (f": {stages}." if stages else "."),
    ]
    if not counts["lists"]:
        filters = filters_in_force(manifest.settings)
        lines.append(
            f"Every list is empty: there is nothing to list{filters and ' under '}{filters}."
        )
    return lines

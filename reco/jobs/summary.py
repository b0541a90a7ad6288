"""The lines that close a run."""

from reco.storage.manifest import Manifest

_USED_MEMBERSHIPS = "Used {memberships:,} memberships of {users:,} users in {causes:,} causes."
_USED_EDGES = "Used {memberships:,} edges from {users:,} nodes to {causes:,}."


def summary(manifest: Manifest, out: str, total_seconds: float) -> str:
    counts = manifest.counts
    stages = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in manifest.seconds.items())
    lines = [
        f"Read {counts['rows_read']:,} rows: {counts['rows_skipped']:,} skipped for a missing id, "
        f"{counts['rows_merged']:,} merged as repeats.",
        (_USED_EDGES if manifest.job == "suggest" else _USED_MEMBERSHIPS).format_map(counts),
        f"Wrote {counts['lists']:,} lists ({counts['rows_written']:,} rows) to {out}.",
        f"Took {total_seconds:.1f} s" + (f": {stages}." if stages else "."),
    ]
    if not counts["lists"]:
        lines.append("Every list is empty: no pair passed the filters, or none overlaps.")
    return "\n".join(lines)

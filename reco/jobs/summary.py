"""The lines that close a run."""

from reco.storage.manifest import Manifest


def summary(manifest: Manifest, out: str, total_seconds: float) -> str:
    counts = manifest.counts
    stages = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in manifest.seconds.items())
    lines = [
        f"Read {counts['rows_read']:,} rows: {counts['rows_skipped']:,} skipped for a missing id, "
        f"{counts['rows_merged']:,} merged as repeats.",
        f"Used {counts['memberships']:,} memberships of {counts['users']:,} users "
        f"in {counts['causes']:,} causes.",
        f"Wrote {counts['lists']:,} lists ({counts['rows_written']:,} rows) to {out}.",
        f"Took {total_seconds:.1f} s" + (f": {stages}." if stages else "."),
    ]
    if not counts["lists"]:
        lines.append("Every list is empty: no pair passed the filters, or none overlaps.")
    return "\n".join(lines)

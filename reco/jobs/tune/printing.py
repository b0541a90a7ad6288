"""What `reco tune` prints: the ranked table, and the two commands to run."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from reco.config.options import flag
from reco.progress import printable
from reco.results.text import aligned
from reco.storage import files

_LEADING_ROWS = 8


def tuning_lines(tuned: dict[str, Any], sources: Sequence[str]) -> list[str]:
    """The leading settings, and below them the best of each other measure."""
    at, table = tuned["at"], tuned["table"]
    rows = [["", f"recall@{at}", "95% interval", "ndcg", "coverage", "similar", "recommend"]]
    measures = set()
    for rank, row in enumerate(table, 1):
        if rank <= _LEADING_ROWS or row["similar"]["measure"] not in measures:
            settings = (" ".join(_flags(row[job])) for job in ("similar", "recommend"))
            rows.append([f"{rank}{' ' if row['behind_best'] else '*'}", *_figures(row), *settings])
        measures.add(row["similar"]["measure"])
    rows.append(["", *_figures(tuned["baseline"]), tuned["baseline"]["name"], ""])

    since, users = tuned["split"].get("test_since"), f"{tuned['users']:,}"
    if tuned["users"] < tuned["eligible_users"]:
        users += f" of {tuned['eligible_users']:,}"
    held_out = "of their last step" if "test_steps" in tuned["split"] else "held out at random"
    inputs = [f"./{s}" if s.startswith("-") and s != "-" else files.shown(s) for s in sources]
    picks = ["--lists", "lists", "-o", "picks", *_flags({"top": at} | tuned["recommend"])]
    return [
        *aligned(rows, right=range(5)),
        "",
        f"{len(table)} settings, scored for {users} users on memberships "
        + (f"that begin from {since}." if since else f"{held_out}."),
        "* Not clearly behind the first.",
        "",
        _command("similar", *inputs, "-o", "lists", *_flags(tuned["best"])),
        _command("recommend", *inputs, *picks),
    ]


def _figures(row: dict[str, Any]) -> list[str]:
    interval = "{:.4f} to {:.4f}".format(*row["interval"])
    return [f"{row['recall']:.4f}", interval, f"{row['ndcg']:.4f}", f"{row['coverage']:.4f}"]


def _flags(keywords: Mapping[str, object]) -> Iterator[str]:
    for name, given in keywords.items():
        for value in given if isinstance(given, list) else [given]:
            yield flag(name)
            if value is not True:
                yield f"{value:g}" if isinstance(value, float) else str(value)


def _command(*words: str) -> str:
    return " ".join(["reco", *map(_quoted, words)])


def _quoted(word: str) -> str:
    """A tab or a control character is never printed as it is, so the shell gets its bytes."""
    if printable(word) == word:
        return shlex.quote(word)
    plain = set(range(0x20, 0x7F)) - set(b"\\'")
    escaped = "".join(chr(b) if b in plain else f"\\x{b:02x}" for b in os.fsencode(word))
    return f"$'{escaped}'"

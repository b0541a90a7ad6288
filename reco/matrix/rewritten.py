"""Inputs whose batches are changed as they are read, so that one scan can take several at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from reco.inputs.batches import Batch
from reco.inputs.source import Input, Piece

Rewrite = Callable[[int, Iterator[Batch]], Iterator[Batch]]
"""Gets a piece's number and its batches. It runs on the workers, so it must pickle."""


@dataclass(frozen=True)
class RewrittenPiece(Piece):
    number: int
    rewrite: Rewrite

    def read(self, batch_rows: int) -> Iterator[Batch]:
        return self.rewrite(self.number, super().read(batch_rows))


def rewritten(source: Input, rewrite: Rewrite) -> Input:
    pieces: list[Piece] = [
        RewrittenPiece(piece.spans, number, rewrite) for number, piece in enumerate(source.pieces)
    ]
    return replace(source, pieces=pieces)


def concatenated(sources: Sequence[Input]) -> Input:
    """One input with the pieces of all, and the column names and fingerprint of the first."""
    pieces = [piece for source in sources for piece in source.pieces]
    return replace(
        sources[0],
        pieces=pieces,
        on_driver=any(source.on_driver for source in sources),
        estimated_rows=sum(source.estimated_rows for source in sources),
    )

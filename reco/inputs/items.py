"""The `--items` file: an id and any other columns, streamed against the catalogue rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from reco.config.conditions import Condition
from reco.inputs import tables
from reco.inputs.columns import Column, flag_column
from reco.inputs.id_values import is_missing
from reco.inputs.tables import Held
from reco.storage import buffers
from reco.types import IdType, Keys, Mask, Source


@dataclass(frozen=True)
class ItemBatch:
    """Consecutive rows of the file. An id may come again, in this batch or a later one."""

    keys: Keys
    allowed: Mask
    """Whether the row meets every `--only` condition."""
    attributes: dict[str, pa.Array]
    """The text of each column that a rule reads, by its name as given. Missing is null."""


def item_batches(
    source: Source,
    id_type: IdType,
    *,
    only: Sequence[str] = (),
    same: Sequence[str] = (),
    different: Sequence[str] = (),
    held: Held | None = None,
    encoding: str = "utf-8",
    heading: str | None = None,
) -> Iterator[ItemBatch]:
    """Batches of bounded size. The ids are found and read as by `tables.id_batches`."""
    flags = dict.fromkeys((Condition.parse(each).column for each in only), "--only")
    flags |= dict.fromkeys(different, "--different") | dict.fromkeys(same, "--same")
    attributes = [
        Column(f"attribute {name}", "text", name, None, None, flag) for name, flag in flags.items()
    ]
    id_column = tables.id_column("--items", id_type, heading)
    columns = [
        # A catalogue often has other ids too, such as `category_id`.
        replace(id_column, best_names=(*id_column.best_names, "id")),
        flag_column("allowed", only, "--only"),
        *attributes,
    ]
    for keys, arrays in tables.keyed_batches(source, columns, id_type, held, encoding):
        texts = {str(each.chosen): _with_nulls(arrays[each.role]) for each in attributes}
        yield ItemBatch(keys, buffers.to_numpy(arrays["allowed"]), texts)


def _with_nulls(texts: pa.Array) -> pa.Array:
    return pc.if_else(buffers.from_numpy(is_missing(texts)), pa.nulls(1, texts.type)[0], texts)

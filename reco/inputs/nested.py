"""Columns as plain arrays: decoded, followed into nested fields, and one row for each listed id."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.config.reading import TextFormat
from reco.inputs import values
from reco.inputs.columns import Found, bare, listed
from reco.storage import buffers, ids
from reco.types import Array

_SIDE_BY_SIDE = ("weight", "score", "time", "order", "text")


def decoded(array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        return decoded(array.dictionary).take(array.indices)
    return without_views(array)


def without_views(array: pa.Array) -> pa.Array:
    """Most of Arrow's functions do not take views."""
    if values.is_list(array) and "_view" in str(array.type):
        return values.as_lists(without_views(array.flatten()), values.lengths(array))
    if array.type == pa.string_view():
        return array.cast(pa.large_string())
    return array.cast(pa.large_binary()) if array.type == pa.binary_view() else array


def unnested(
    raw: Mapping[str, pa.Array], found: Mapping[str, Found], text: TextFormat
) -> tuple[dict[str, pa.Array], Array | None]:
    """The arrays by role, with a row for each id in a list, and each one's row in `raw`.

    The second is None if no id is in a list. The fields of one list stay side by side, and so do
    lists of weights or times that are as long. Any other value is repeated.
    """
    arrays, levels, owners = {}, {}, None
    for role, array in raw.items():
        arrays[role], levels[role] = _followed(array, found[role], 0)
    separator = text.item_separator
    if separator and "item" in raw and ids.is_text((cells := decoded(arrays["item"])).type):
        weights = values.texts(leaves(raw["weight"], found["weight"])) if "weight" in raw else None
        if separator == "," and weights and not text.decimal_mark and values.holds(weights, b","):
            raise values.BadValue(
                "--weight-column: a comma in it could part the items' own weights. Give a row to "
                "each item, or --decimal-mark if each cell is one number."
            )
        split = pc.split_pattern(values.texts(cells), separator)
        split = values.as_lists(values.trimmed(split.flatten()), values.lengths(split))
        for role in (role for role in raw if found[role].place == found["item"].place):
            arrays[role], levels[role] = split, [found[role].place]
    while lead := next((r for r in raw if levels[r] and found[r].column.kind == "id"), None):
        lengths, level = values.lengths(arrays[lead]), levels[lead][0]
        rows = np.repeat(np.arange(len(lengths)), lengths)
        for role, array in arrays.items():
            is_own = levels[role] and found[role].column.kind in _SIDE_BY_SIDE
            if levels[role][:1] == [level] or (is_own and (values.lengths(array) == lengths).all()):
                arrays[role], levels[role] = array.flatten(), levels[role][1:]
            elif levels[role] and found[role].column.kind == "id":
                both = f"{found[lead].name!r} and {found[role].name!r}"
                raise values.BadValue(f"{both} are two lists of ids. Only one may be a list.")
            elif not ids.is_text(array.type):
                arrays[role] = without_views(array).take(buffers.from_numpy(rows))
            else:  # Long text is not copied for each row until a batch of bounded size needs it.
                arrays[role] = pa.DictionaryArray.from_arrays(buffers.from_numpy(rows), array)
        owners = rows if owners is None else owners.take(rows)
    return arrays, owners


def leaves(array: pa.Array, found: Found) -> pa.Array:
    """All the values of a column, from whatever lists they are in."""
    array = values.flattened(_followed(array, found, 0)[0])[0]
    return without_views(getattr(array, "dictionary", array))


def _followed(array: pa.Array, found: Found, depth: int) -> tuple[pa.Array, list[object]]:
    """The values at the end of `found.path`, and a name for each level of lists around them."""
    if values.is_list(array) and found.column.kind != "vector":
        inner, levels = _followed(array.flatten(), found, depth)
        level = (found.position, tuple(map(bare, found.path[:depth])))
        return values.as_lists(inner, values.lengths(array)), [level, *levels]
    if depth == len(found.path) or array.type == pa.null():
        if getattr(array.type, "type_name", "") == "numeric" and found.column.kind != "id":
            return array.storage.cast(pa.float64()), []  # PostgreSQL's, which ADBC gives as text.
        return array, []
    names = [field.name for field in array.type] if pa.types.is_struct(array.type) else []
    for form in (str, bare):
        for at in (at for at, name in enumerate(names) if form(name) == form(found.path[depth])):
            return _followed(array.flatten()[at], found, depth + 1)
    raise values.BadValue(
        f"{found.column.flag}: there is no {found.name!r}. In place of {found.path[depth]!r}, "
        f"there is {listed(names) or 'no field'}."
    )

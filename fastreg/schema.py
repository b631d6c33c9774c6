"""What a source says about its columns before any row is read."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import pyarrow as pa

from .columns import is_text, plain_type
from .errors import SchemaError, nearest
from .sparse import width_in

Kind = Literal["number", "time", "boolean", "category", "other"]


@dataclass(frozen=True, slots=True)
class Field:
    type: pa.DataType
    """For a dictionary column, the type of its values."""
    kind: Kind
    width: int | None = None
    """The count of columns in a two-dimensional array."""
    order: tuple[object, ...] | None = None
    """The declared levels of an ordered categorical."""
    role: Literal["data", "row label", "path", "computed"] = "data"
    """Only data is part of `.` in a formula."""
    lacks_zone: bool = False
    """Whether its times came with offsets alone, so that a quoted time needs one too."""
    is_sparse: bool = False


Schema = Mapping[str, Field]

# A wide file has thousands of these.
_PLAIN = {k.id: Field(k, "number") for k in (pa.float64(), pa.float32(), pa.int64(), pa.int32())}


class LazySchema(Mapping[str, Field]):
    """Works out a field only when asked, so a column that is not used costs and breaks nothing."""

    def __init__(
        self,
        names: Iterable[str],
        describe: Callable[[str], Field],
        fields: dict[str, Field | None] | None = None,
    ) -> None:
        """`fields` is where an earlier one with these names kept what it found."""
        self._fields = {} if fields is None else fields
        self._fields |= {} if fields else dict.fromkeys(names)
        self._describe = describe

    def __getitem__(self, name: str) -> Field:
        if (field := self._fields[name]) is None:
            field = self._fields[name] = self._describe(name)
        return field

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)


def field_of(kind: pa.DataType) -> Field:
    if field := _PLAIN.get(kind.id):
        return field
    if pa.types.is_dictionary(kind):
        return Field(plain_type(kind.value_type), "category")
    if pa.types.is_fixed_size_list(kind) and field_of(kind.value_type).kind == "number":
        return Field(kind.value_type, "number", kind.list_size)
    if (width := width_in(kind)) is not None:
        return Field(kind.value_type.field(1).type, "number", width, is_sparse=True)
    if is_text(kind):
        return Field(plain_type(kind), "category")
    if pa.types.is_boolean(kind):
        return Field(kind, "boolean")
    if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        return Field(kind, "time")
    numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
    return Field(kind, "number" if any(test(kind) for test in numeric) else "other")


def domain_of(kind: pa.DataType) -> Literal["text", "number", "moment", "span", "time of day"]:
    """Only values of one domain can be equal."""
    if is_text(kind):
        return "text"
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return "moment"
    if pa.types.is_time(kind):
        return "time of day"
    return "span" if pa.types.is_duration(kind) else "number"


def _is_row_label(name: str) -> bool:
    return name in ("", "Unnamed: 0", "rownames") or name.startswith("__index_level_")


def labelled(field: Field, name: str, index: Collection[str] = ()) -> Field:
    """The field, marked if its column only labels the rows."""
    return replace(field, role="row label") if _is_row_label(name) or name in index else field


def require_name(names: Collection[str], name: str, where: str = "The data") -> None:
    if name not in names:
        raise SchemaError(f"{where} has no column {name!r}. {nearest(name, names)}")


def require(schema: Schema, name: str) -> Field:
    require_name(schema, name)
    return schema[name]


def widened(name: str, first: Field, second: Field, places: tuple[str, str]) -> Field:
    """The field that holds both, when a column's type differs between pieces of the data."""
    if first == second or pa.types.is_null(second.type):
        return first
    if pa.types.is_null(first.type):
        return second
    is_other_time = first.kind == "time" and domain_of(first.type) != domain_of(second.type)
    if (first.kind, first.width) != (second.kind, second.width) or is_other_time:
        raise SchemaError(
            f"Column {name!r} holds {first.type} in {places[0]} but {second.type} in {places[1]}."
        )
    order = merged_order([first.order or (), second.order or ()]) or None
    kind, lacks_zone = common_type(first.type, second.type), first.lacks_zone or second.lacks_zone
    return replace(first, type=kind, order=order, lacks_zone=lacks_zone)


def merged_order(orders: Iterable[Sequence[object]]) -> tuple[object, ...]:
    """One order from those that parts of the data declare. Where they differ, the first holds."""
    merged: list[object] = []
    for order in orders:
        known, ahead, waiting = set(merged), dict[object, list[object]](), list[object]()
        for level in order:
            if level in known:
                ahead[level], waiting = waiting, []
            else:
                waiting.append(level)
        merged = [level for old in merged for level in (*ahead.get(old, ()), old)] + waiting
    return tuple(dict.fromkeys(merged))


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    pair = (first, second)
    if pa.uint64() in pair and any(map(pa.types.is_signed_integer, pair)):
        return pa.decimal128(20, 0)
    if any(map(pa.types.is_date, pair)) and any(map(pa.types.is_timestamp, pair)):
        return first if pa.types.is_timestamp(first) else second
    schemas = [pa.schema([("column", kind)]) for kind in pair]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        if is_text(first) or is_text(second):
            return pa.string()
        return pa.timestamp("us") if pa.types.is_temporal(first) else pa.float64()

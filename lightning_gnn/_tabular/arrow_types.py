"""Reduce Arrow's many types to those that cells are parsed from."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


def plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column as text, numbers, booleans, dates, or lists of these. Other nesting stays."""
    dtype, types = column.type, pa.types
    if types.is_dictionary(dtype):
        return plain(column.cast(dtype.value_type))
    if types.is_run_end_encoded(dtype):
        return plain(pc.run_end_decode(column))
    if isinstance(dtype, pa.FixedShapeTensorType):
        return plain(column.cast(dtype.storage_type))
    if isinstance(dtype, pa.BaseExtensionType) or types.is_interval(dtype):  # such as UUIDs
        return pa.chunked_array([[v and str(v) for v in column.to_pylist()]], pa.string())
    if types.is_float16(dtype):
        return column.cast(pa.float32())
    if types.is_decimal(dtype) and dtype.scale:  # as text, 1.200 could be twelve hundred
        return column.cast(pa.float64())
    if types.is_duration(dtype) or types.is_time(dtype):  # seconds, for a time since midnight
        counts = column.cast(pa.int32() if types.is_time32(dtype) else pa.int64())
        return pc.divide(counts.cast(pa.float64(), safe=False), _PER_SECOND[dtype.unit])
    if dtype in (pa.string_view(), pa.large_string(), pa.null()):
        return column.cast(pa.string()) if column.nbytes < 2**31 else column
    if "binary" in str(dtype) and not types.is_nested(dtype):
        with suppress(pa.ArrowException):
            return column.cast(pa.string())
        return pa.chunked_array(
            [[(v and v.hex()) or None for v in column.to_pylist()]], pa.string()
        )
    if types.is_list_view(dtype) or types.is_large_list_view(dtype):
        return pa.chunked_array([column.to_pylist()], pa.list_(dtype.value_type))
    return column


def is_list_of_plain_values(dtype: pa.DataType) -> bool:
    """Whether each cell lists texts or numbers."""
    types, item = pa.types, getattr(dtype, "value_type", dtype)
    item = item.value_type if types.is_dictionary(item) else item
    is_number = types.is_integer(item) or types.is_floating(item) or types.is_decimal(item)
    is_plain = is_number or item in (pa.bool_(), pa.null(), pa.string(), pa.large_string())
    return hasattr(dtype, "value_type") and (is_plain or item == pa.string_view())

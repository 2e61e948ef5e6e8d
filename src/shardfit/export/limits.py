"""Refuses an export that would be too large: its file, its rows, or the memory that it takes."""

from shardfit.errors import InputError
from shardfit.parallel.memory import as_size, machine_memory

# Both runtimes lay a row out densely, and at this width it takes 256 MB.
_DENSE_FORMATS, _MAX_WIDTH = {"onnx": "ONNX", "xgboost": "XGBoost"}, 1 << 26
_MAX_ONNX_BYTES = 2**31 - 1  # of a protocol buffer

# An export may add about what a run takes with no export, so that it never doubles the peak. This
# is the part that does not grow with the model; `benchmarks/export_memory.py` measures both.
_ALWAYS_ALLOWED = 750_000_000


def require_dense_room(largest_index: int, format_name: str = "onnx") -> None:
    if format_name in _DENSE_FORMATS and largest_index >= _MAX_WIDTH:
        raise InputError(
            f"export: {_DENSE_FORMATS[format_name]} takes dense rows, and the index "
            f"{largest_index:,} makes each one {4 * int(largest_index) // 10**6:,} MB long. Leave "
            f"{format_name!r} out of `export`, or number the features below {_MAX_WIDTH:,}."
        )


def require_onnx_room(file_bytes: int, size: str, remedy: str) -> None:
    """`size` is such as "1,000 nodes", and `remedy` says which keys make the model smaller."""
    if file_bytes > _MAX_ONNX_BYTES:
        raise too_large("onnx", size, "would pass ONNX's limit of 2 GB", remedy)


def require_memory(
    format_name: str, need: int, allowance: int, held: int | None, size: str, remedy: str
) -> None:
    """`need` is for writing the file and proving it, and `allowance` is what the model's size adds
    to the limit. `held` is the model's own memory, or None if it is not on this machine yet.
    """
    allowed, whose = _ALWAYS_ALLOWED + allowance, "its export may take"
    if held is not None and (spare := max(machine_memory() - held, 0)) < allowed:
        allowed, whose = spare, "this machine has room for"
    if need > allowed:
        problem = f"would take about {as_size(need)} of memory as {format_name}"
        raise too_large(format_name, size, f"{problem}, and {whose} {as_size(allowed)}", remedy)


def too_large(format_name: str, size: str, problem: str, remedy: str) -> InputError:
    return InputError(
        f"export: the model's {size} {problem}. {remedy}, or leave {format_name!r} out of "
        "`export`; `export: []` writes none."
    )

"""Refuses an export whose rows would be too wide to score."""

from shardfit.errors import InputError

# Both runtimes lay a row out densely, and at this width it takes 256 MB.
_DENSE_FORMATS, _MAX_WIDTH = {"onnx": "ONNX", "xgboost": "XGBoost"}, 1 << 26


def require_dense_room(largest_index: int, format_name: str = "onnx") -> None:
    if format_name in _DENSE_FORMATS and largest_index >= _MAX_WIDTH:
        raise InputError(
            f"export: {_DENSE_FORMATS[format_name]} takes dense rows, and the index "
            f"{largest_index:,} makes each one {4 * int(largest_index) // 10**6:,} MB long. Leave "
            f"{format_name!r} out of `export`, or number the features below {_MAX_WIDTH:,}."
        )

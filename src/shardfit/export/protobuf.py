"""Protocol buffers' wire format, for an ONNX file that is too large to hold as objects."""

from collections.abc import Iterator

_VARINT, _SIZED = 0, 2  # the only wire types in an ONNX model, graph or node


def field_header(number: int, size: int) -> bytes:
    """What precedes the `size` bytes of a message that is a field of another."""
    return _varint(number << 3 | _SIZED) + _varint(size)


def split_fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Each field's number, its bytes, and those of its content. Nothing is copied."""
    end = 0
    while (start := end) < len(message):
        tag, at = _read_varint(message, start)
        value, end = _read_varint(message, at)
        if tag & 7 == _SIZED:
            at, end = end, end + value
        if tag & 7 not in (_VARINT, _SIZED) or end > len(message):
            raise ValueError("The protocol buffer is damaged.")
        yield tag >> 3, message[start:end], message[at:end]


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _read_varint(message: memoryview, at: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    if message[at] < 128:
        return message[at], at + 1
    rest, end = _read_varint(message, at + 1)
    return rest << 7 | message[at] & 127, end

"""An ONNX graph's signature, and that running it opens no file and calls no foreign code.

ONNX lets a tensor name a file to be read, and operators outside the standard set load libraries
and engines. All of this takes only the outline of the protobuf, so the device needs no onnx.
"""

from collections.abc import Iterator

# The fields of each message in onnx.proto that lead to nodes or tensors, and what they hold.
_CHILDREN = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {},
}
_NODE_DOMAIN, _EXTERNAL_DATA, _DATA_LOCATION = 7, 13, 14
_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_DTYPES = {1: "float32", 2: "uint8"}

Signature = dict[str, tuple[str | None, tuple[int | None, ...]]]  # None: a size left open


def check_graph(graph: bytes) -> None:
    """Raise ValueError if `graph` refers to anything outside itself."""
    if graph[4:8] == b"ORTM":  # onnxruntime would read it as its own format, unchecked
        raise ValueError("the graph is not ONNX")
    _check(memoryview(graph), "model")


def signature(graph: bytes) -> Signature:
    """The dtype and shape of each input and output, by name."""
    (body,), found = _messages(memoryview(graph), 7), {}
    for value in (*_messages(body, 11), *_messages(body, 12)):
        (name,), (tensor,) = _messages(value, 1), _messages(value, 2, 1)
        shape = tuple(_number(dimension, 1) for dimension in _messages(tensor, 2, 1))
        found[bytes(name).decode()] = _DTYPES.get(_number(tensor, 1) or 0), shape
    return found


def _messages(message: memoryview, number: int, *below: int) -> list[memoryview]:
    """Those at the end of a path of field numbers."""
    found = [v for n, v in _fields(message) if n == number and isinstance(v, memoryview)]
    return [inner for outer in found for inner in _messages(outer, *below)] if below else found


def _number(message: memoryview, number: int) -> int | None:
    return next((v for n, v in _fields(message) if n == number and isinstance(v, int)), None)


def _check(message: memoryview, kind: str) -> None:
    for number, value in _fields(message):
        if kind == "tensor" and number in (_EXTERNAL_DATA, _DATA_LOCATION) and value != 0:
            raise ValueError("the graph names an external file")
        if isinstance(value, int):
            continue
        if kind == "node" and number == _NODE_DOMAIN and value not in (b"", b"ai.onnx"):
            raise ValueError("the graph uses an operator that is not standard ONNX")
        if number in _CHILDREN[kind]:
            _check(value, _CHILDREN[kind][number])


def _fields(message: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    place = 0
    while place < len(message):
        tag, place = _varint(message, place)
        number, wire = divmod(tag, 8)
        if tag >> 32 or wire not in (_VARINT, _FIXED64, _BYTES, _FIXED32):
            raise ValueError("the graph is not ONNX")
        if wire in (_FIXED64, _FIXED32):
            place += 8 if wire == _FIXED64 else 4
            continue
        value, place = _varint(message, place)
        if wire == _VARINT:
            yield number, value
        else:
            yield number, message[place : place + value]
            place += value


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise ValueError("the graph is not ONNX")

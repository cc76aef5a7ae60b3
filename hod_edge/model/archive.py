"""The container of every format: a zip of JSON, ONNX graphs and NumPy arrays."""

import io
import json
from typing import Any, BinaryIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

import numpy as np

from hod_edge.errors import HodError

MAX_UNPACKED_BYTES = 1 << 30


class NewerFormat(Exception):
    """Names what a later release wrote, and this one cannot read."""


class Archive:
    """Members by name. The same members always give the same bytes."""

    def __init__(self, file: BinaryIO, *, writing: bool = False) -> None:
        self._zip = ZipFile(file, "w" if writing else "r")
        self._check_size()

    def close(self) -> None:
        self._zip.close()

    def read(self, name: str) -> bytes:
        """Whole, which checks its CRC, but never beyond the size that it declares."""
        member = self._zip.getinfo(name)
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise ValueError(f"{name} is neither stored nor deflated")
        with self._zip.open(member) as file:
            return file.read(member.file_size + 1)

    def read_json(self, name: str) -> Any:
        return json.loads(self.read(f"{name}.json"))

    def read_array(self, name: str) -> np.ndarray:
        return np.lib.format.read_array(io.BytesIO(self.read(f"{name}.npy")), allow_pickle=False)

    def write(self, name: str, content: bytes, compression: int = ZIP_STORED) -> None:
        self._zip.writestr(ZipInfo(name), content, compression)
        self._check_size()

    def write_json(self, name: str, value: object) -> None:
        # A file name that is not UTF-8 holds lone surrogates, which become JSON's \udcxx escapes.
        text = json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False)
        self.write(f"{name}.json", text.encode(errors="backslashreplace"), ZIP_DEFLATED)

    def write_array(self, name: str, array: np.ndarray) -> None:
        content = io.BytesIO()
        np.save(content, np.ascontiguousarray(array), allow_pickle=False)
        self.write(f"{name}.npy", content.getvalue())

    def _check_size(self) -> None:
        if sum(member.file_size for member in self._zip.infolist()) > MAX_UNPACKED_BYTES:
            limit = MAX_UNPACKED_BYTES >> 30
            raise HodError(f"The model unpacks to more than the limit of {limit} GiB.")

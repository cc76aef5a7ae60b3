"""Opening and writing a .hod file, of whichever format. See docs/format.md."""

import os
import zlib
from contextlib import closing
from pathlib import Path
from typing import BinaryIO
from zipfile import BadZipFile

from hod_edge.addresses import redacted
from hod_edge.atomic import replacing
from hod_edge.errors import HodError
from hod_edge.model import format1, format2
from hod_edge.model.archive import Archive, NewerFormat
from hod_edge.model.checks import check_model
from hod_edge.model.model import Model

DEFAULT_PATH = "detector.hod"

ModelPath = str | os.PathLike[str]

_READERS = {1: format1.read, 2: format2.read}
# What zipfile, json and NumPy raise on bytes that they cannot make sense of.
DAMAGE = (
    ArithmeticError,
    AttributeError,
    BadZipFile,
    EOFError,
    HodError,
    LookupError,
    MemoryError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    zlib.error,
)


class _IsGuard(Exception):
    """The container holds a guard: see bank/guard/file.py."""


def model_path(path: ModelPath | None = None) -> Path:
    """`path`, else $HOD_EDGE_MODEL, else detector.hod in the working folder."""
    return Path(path if path is not None else os.environ.get("HOD_EDGE_MODEL") or DEFAULT_PATH)


def check_output(path: ModelPath, suffix: str = ".hod") -> None:
    """Refuse, before any work, a path that cannot be written or that holds something else."""
    path = Path(path)
    if path.is_dir() or (path.exists() and path.suffix.lower() != suffix and path.stat().st_size):
        raise HodError(f"{path} exists and is not a {suffix} file. Choose another output.")
    folder = next(folder for folder in path.resolve().parents if folder.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise HodError(f"Cannot write {path}: {folder} is not a writable folder.")


def save_model(model: Model, path: ModelPath) -> None:
    """Write a new file atomically. To replace one that others may be changing, see store.py."""
    with replacing(Path(path)) as file:
        write_model(model, file)


def write_model(model: Model, file: BinaryIO) -> None:
    """The same model always gives the same bytes."""
    check_model(model)
    with closing(Archive(file, writing=True)) as archive:
        format2.write(archive, model)


def load_model(path: ModelPath) -> Model:
    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except FileNotFoundError:
        raise HodError(
            f"There is no model at {redacted(path)}. Make one from your images with "
            "`hod-edge fit DATA`, or a demo with `python export/build_engine.py --dim 16`."
        ) from None
    except OSError as error:
        raise HodError(f"Cannot open the model {redacted(path)}: {error.strerror}.") from None
    try:
        with file, closing(Archive(file)) as archive:
            manifest = archive.read_json("manifest")
            if "guard" in manifest:
                raise _IsGuard
            if manifest["format"] > max(_READERS):
                raise NewerFormat(f"format version {manifest['format']}")
            model = _READERS[manifest["format"]](archive, manifest)
        check_model(model)
    except _IsGuard:
        raise HodError(f"{path} is a guard, not a model. Open it with hod_edge.Guard.") from None
    except NewerFormat as error:
        raise HodError(f"{path} needs a hod-edge that reads {error}. Upgrade hod-edge.") from None
    except DAMAGE as error:
        raise HodError(
            f"{path} is damaged or is not a .hod model ({error}). Copy it or fit it again."
        ) from error
    return model

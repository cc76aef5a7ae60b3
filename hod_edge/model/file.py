"""The .hod file: a zip of a JSON manifest, ONNX graphs and NumPy arrays. See docs/format.md."""

import io
import json
import os
import zlib
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import numpy as np

from hod_edge.atomic import replacing
from hod_edge.errors import HodError
from hod_edge.model.checks import check_model
from hod_edge.model.model import Encodings, Model, Settings, Variant
from hod_edge.scoring.novelty import Novelty

FORMAT_VERSION = 1
MAX_UNPACKED_BYTES = 1 << 30
DEFAULT_PATH = "detector.hod"

ModelPath = str | os.PathLike[str]

_ENCODINGS = ("bank", "calibration", "probes")
_NOVELTY_ARRAYS = ("means", "centres", "spreads", "labels", "shapes")
_NOVELTY_NUMBERS = ("weight", "onset", "cap", "depth")
# What zipfile, json, NumPy and the dataclasses raise on bytes that they cannot make sense of.
_DAMAGE = (
    ArithmeticError,
    BadZipFile,
    EOFError,
    LookupError,
    MemoryError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    zlib.error,
)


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
    manifest: dict[str, Any] = {"format": FORMAT_VERSION, **asdict(model.settings), "variants": {}}
    arrays = {"trained_on": model.trained_on}
    graphs = {}
    for name, variant in model.variants.items():
        graphs[f"{name}/encoder.onnx"] = variant.graph
        arrays[f"{name}/scores"] = variant.scores
        for part in _ENCODINGS:
            arrays |= {f"{name}/{part}/{k}": v for k, v in vars(getattr(variant, part)).items()}
        numbers = None
        if novelty := variant.novelty:
            numbers = {key: getattr(novelty, key) for key in _NOVELTY_NUMBERS}
            numbers["added_clusters"] = len(novelty.shapes)
            arrays |= {f"{name}/novelty/{key}": getattr(novelty, key) for key in _NOVELTY_ARRAYS}
        manifest["variants"][name] = {"novelty": numbers}

    with ZipFile(file, "w") as archive:
        archive.writestr(ZipInfo("manifest.json"), json.dumps(manifest, indent=2))
        for name, graph in graphs.items():
            archive.writestr(ZipInfo(name), graph)
        for name, array in arrays.items():
            # Deflated for the padded text. Graphs barely shrink and would load slower.
            buffer = io.BytesIO()
            np.save(buffer, array, allow_pickle=False)
            archive.writestr(ZipInfo(f"{name}.npy"), buffer.getvalue(), ZIP_DEFLATED)
        _check_size(archive, "The model")


def load_model(path: ModelPath) -> Model:
    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except FileNotFoundError:
        raise HodError(
            f"There is no model at {path}. Make one from your images with `hod-edge fit DATA`, "
            "or a demo with `python export/build_engine.py --dim 16`."
        ) from None
    except OSError as error:
        raise HodError(f"Cannot open the model {path}: {error.strerror}.") from error
    try:
        with file, ZipFile(file) as archive:
            _check_size(archive, path)
            model = _read(archive, path)
        check_model(model)
    except _DAMAGE as error:
        raise HodError(
            f"{path} is damaged or is not a .hod model ({error}). Copy it or fit it again."
        ) from error
    return model


def _check_size(archive: ZipFile, path: ModelPath) -> None:
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise HodError(f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB.")


def _member(archive: ZipFile, name: str) -> bytes:
    """Read whole, which checks its CRC, but never unpacked beyond the size that it declares."""
    member = archive.getinfo(name)
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise ValueError(f"{name} is neither stored nor deflated")
    with archive.open(member) as file:
        return file.read(member.file_size + 1)


def _read(archive: ZipFile, path: ModelPath) -> Model:
    def array(name: str) -> np.ndarray:
        content = io.BytesIO(_member(archive, f"{name}.npy"))
        return np.lib.format.read_array(content, allow_pickle=False)

    def variant(name: str, numbers: dict[str, Any] | None) -> Variant:
        encodings = {
            part: Encodings(*(array(f"{name}/{part}/{f.name}") for f in fields(Encodings)))
            for part in _ENCODINGS
        }
        novelty = None
        if numbers is not None:
            present = _NOVELTY_ARRAYS if numbers.pop("added_clusters", 0) else _NOVELTY_ARRAYS[:-1]
            arrays: dict[str, Any] = {k: array(f"{name}/novelty/{k}") for k in present}
            novelty = Novelty(**arrays, **numbers)
        graph = _member(archive, f"{name}/encoder.onnx")
        return Variant(graph, novelty, scores=array(f"{name}/scores"), **encodings)

    manifest = json.loads(_member(archive, "manifest.json"))
    if manifest["format"] > FORMAT_VERSION:
        raise HodError(
            f"{path} needs a hod-edge that reads format version {manifest['format']}; this one "
            f"reads up to version {FORMAT_VERSION}. Upgrade hod-edge."
        )
    settings = {field.name: manifest[field.name] for field in fields(Settings)}
    settings["region"] = tuple(settings["region"])
    variants = {name: variant(name, v["novelty"]) for name, v in dict(manifest["variants"]).items()}
    return Model(Settings(**settings), variants, array("trained_on"))

"""A folder tree as labelled files. One that could be read only in part, or wrongly, is refused."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from hod_edge.data.labels import ONE_CLASS
from hod_edge.data.video import VIDEO_SUFFIXES
from hod_edge.errors import HodError
from hod_edge.frames.decode import SUFFIXES

_READABLE = SUFFIXES | VIDEO_SUFFIXES
_CAMERA_RAW = "3fr arw cr2 cr3 crw dng erf iiq mrw nef nrw orf pef raf raw rw2 rwl sr2 srw x3f"
_OTHER_PICTURES = "avif dcm dds exr fits hdr heic heif hif j2k jp2 jxl jxr pam pcx pfm psd qoi tga"
_OTHER_VIDEOS = "csq dav mxf seq vob yuv"
_UNREADABLE = {f".{name}" for name in f"{_CAMERA_RAW} {_OTHER_PICTURES} {_OTHER_VIDEOS}".split()}
_ARRAYS = {".npy", ".npz"}  # frames in a class folder, but labels or statistics at the top
# What operating systems, archivers and file servers leave behind, in lower case.
_SYSTEM_FOLDERS = (
    {"$recycle.bin", "recycler", "system volume information", "found.000", "lost+found"}
    | {"__macosx", "network trash folder", "temporary items", "#recycle", "#snapshot"}
    | {"@eadir", "@recycle", "@recently-snapshot", "@__thumb", "@transcode", "~snapshot"}
)
_SPLIT = re.compile(r"(train)(?:ing|val)?|(test)(?:ing)?|(val)(?:id|idation)?|(eval)(?:uation)?")
_GENERIC = re.compile(r"images?|imgs?|data|set|split|[\W\d_]")
_IMAGES = re.compile(r"(jpeg|png)?images?|imgs?")
_MASKS = re.compile(r"masks?|labels?|annotations?|segmentation\w*")
_GROUND_TRUTH = re.compile(r"ground[ _-]?truths?|(.*_)?gt")
_MASK_FILE = re.compile(r"(.+)[_.-](mask|label|gt)", re.IGNORECASE)


def media_files(folder: Path) -> list[Path]:
    """The pictures and videos under `folder`, readable or not, with frame9 before frame10."""

    def natural(path: Path) -> list[str | int]:
        parts = re.split(r"([0-9]+)", path.as_posix())
        return [int(part) if place % 2 else part for place, part in enumerate(parts)]

    try:
        files = sorted(_walk(folder, frozenset()), key=lambda path: (natural(path), path))
    except OSError as error:
        raise HodError(f"Cannot list {error.filename}: {error.strerror}.") from error
    if not files:
        raise HodError(f"{folder} holds no images ({', '.join(sorted(SUFFIXES))}) or videos.")
    # A camera that saves RAW + JPEG gives one picture two files.
    readable = {path.with_suffix("") for path in files if path.suffix.lower() in SUFFIXES}
    return [path for path in files if _is_readable(path) or path.with_suffix("") not in readable]


def labelled_files(folder: Path) -> list[tuple[Path, str]]:
    """Each image and video of `folder`, relative to it, with its class."""
    names = [path.relative_to(folder) for path in media_files(folder)]
    _check_layout(folder, names)
    if others := [name for name in names if not _is_readable(name)]:
        raise HodError(
            f"{folder} holds files in a format that cannot be read, such as {others[0]} "
            f"({len(others)} in all). Convert them to PNG, JPEG, TIFF or MP4, or move them out."
        )
    depth = _wrappers(names)
    loose = [name for name in names if len(name.parts) == depth + 1]
    if 0 < len(loose) < len(names):
        raise HodError(
            f"{folder} holds class folders and also {len(loose)} files of no class, such as "
            f"{loose[0]}. Move those into a class folder, or out."
        )
    return [(name, ONE_CLASS if loose else name.parts[depth]) for name in names]


def is_video_file(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _is_readable(path: Path) -> bool:
    return path.suffix.lower() in _READABLE


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # a link back up the tree
        return
    wanted = _READABLE | _UNREADABLE | (_ARRAYS if above else set())
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name.lower() in _SYSTEM_FOLDERS:
            continue
        if path.is_dir():
            yield from _walk(path, above | {real})
        elif path.suffix.lower() in wanted:
            # Opening a FIFO or a device would block. A broken link is named when it is read.
            if path.is_file() or not path.exists():
                yield path
        elif not path.suffix and not path.exists():  # perhaps a class on a drive that is away
            raise HodError(f"{path} is a link to nothing. Restore its target, or remove it.")


def _wrappers(names: list[Path]) -> int:
    """How many folders hold everything and name no class, as in images/cat or train/cat."""
    depth = 0
    while len({name.parts[depth] for name in names}) == 1 and len(names[0].parts) > depth + 1:
        wrapper = names[0].parts[depth].lower()
        # With images directly in it, "train" may be a class.
        only_folders = all(len(name.parts) > depth + 2 for name in names)
        generic = not _GENERIC.sub("", _SPLIT.sub("", wrapper)) and re.search("[a-z]", wrapper)
        if not (_IMAGES.fullmatch(wrapper) or (generic and only_folders)):
            break
        depth += 1
    return depth


def _check_layout(folder: Path, names: list[Path]) -> None:
    """Refuse splits and masks, at any depth: they would be learnt as familiar."""
    inside: dict[Path, list[str]] = defaultdict(list)
    for path in sorted({above for name in names for above in name.parents[:-1]}):
        inside[path.parent].append(path.name)
    for parent, children in inside.items():
        if splits := _splits(children):
            raise HodError(
                f"{folder / parent} holds splits, not classes: {', '.join(splits)}. "
                f"Name one of them, such as {folder / parent / splits[0]}."
            )
        # By themselves, "mask" and "labels" are fair names for classes.
        beside_images = any(_IMAGES.fullmatch(child.lower()) for child in children)
        for child in children:
            masks = beside_images and _MASKS.fullmatch(child.lower())
            if len(children) > 1 and (masks or _GROUND_TRUTH.fullmatch(child.lower())):
                raise HodError(
                    f"{folder / parent / child} holds masks or annotations, not pictures of a "
                    "class. Name the folder of the images alone, or rename it if it is a class."
                )
    stems = {name.with_suffix("") for name in names}
    for name in names:
        if (mask := _MASK_FILE.fullmatch(name.stem)) and name.parent / mask[1] in stems:
            raise HodError(
                f"{folder / name} is the mask of the image beside it. Move the masks out, or give "
                "an image list."
            )


def _splits(names: list[str]) -> list[str]:
    """Names that differ only in their split, such as train_set and test_set, training first."""
    alike: dict[str, dict[int | None, str]] = defaultdict(dict)
    for name in names:
        if split := _SPLIT.search(name.lower()):
            alike[_GENERIC.sub("", name.lower().replace(split[0], ""))][split.lastindex] = name
    found = max(alike.values(), key=len, default={})
    return [found[kind] for kind in sorted(found, key=str)] if len(found) > 1 else []

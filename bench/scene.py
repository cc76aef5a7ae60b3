"""A fixed camera: what a model flags at its own threshold, and its alarms through a dusk.

FOLDER holds train.avi, harmless/<kind>, unknown/<kind> and masks/<kind>. See docs/inspection.md.
"""

import json
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
from defects import image_files, percent
from harness import hardware, print_table
from PIL import Image
from synthetic import Cutout, at_border, broken_frames, dusk, turned

from hod_edge import Detector, HodError, Verdict, Watch, fit
from hod_edge.cli.output import plain_messages
from hod_edge.evaluation.layout import read_mask
from hod_edge.model.file import check_output

Row = dict[str, Any]
CLEAN, SMALL, LEFT = "harmless/clean", "object_0.5", "object_2"
EDGE = 0.08  # of the frame's height or width
FRAME_RATE = 10


def check_layout(folder: Path) -> None:
    needed = [CLEAN, *(f"{part}/{kind}" for part in ("unknown", "masks") for kind in (SMALL, LEFT))]
    if missing := [name for name in needed if not (folder / name).is_dir()]:
        raise HodError(f"{folder} has no folder {missing[0]}. See docs/inspection.md.")


def read_frame(path: Path) -> np.ndarray:
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB"))


def objects(folder: Path, kind: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each frame of an unknown `kind`, with its mask."""
    for path in image_files(folder / "unknown" / kind):
        yield read_frame(path), read_mask(folder / "masks" / kind / path.name)


def is_near_edge(mask: np.ndarray) -> bool:
    """Whether any of `mask` lies within EDGE of a side of the frame."""
    rows, columns = (round(EDGE * side) for side in mask.shape)
    inner = mask[rows : len(mask) - rows, columns : mask.shape[1] - columns]
    return bool(inner.sum() < mask.sum())


def on_the_border(
    folder: Path, clean: list[np.ndarray], rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """The small objects, moved to each side of the frame in turn."""
    for number, (image, mask) in enumerate(objects(folder, SMALL)):
        frame = clean[number % len(clean)]
        if thing := at_border(Cutout.of(image, mask), frame, number % 4, rng):
            yield thing.pasted(frame)


def kinds(
    folder: Path, clean: list[np.ndarray], seed: int
) -> Iterator[tuple[str, Iterable[np.ndarray]]]:
    rng = np.random.default_rng(seed)
    for kind in sorted([*folder.glob("harmless/*/"), *folder.glob("unknown/*/")]):
        if kind.is_dir():
            yield kind.relative_to(folder).as_posix(), map(read_frame, image_files(kind))
    near = (image for image, mask in objects(folder, SMALL) if is_near_edge(mask))
    yield f"unknown/{SMALL} near the edge", near
    yield f"unknown/{SMALL} on the border", on_the_border(folder, clean, rng)
    some = clean[:: max(len(clean) // 10, 1)]
    yield from ((f"broken/{name}", frames) for name, frames in broken_frames(some).items())
    yield "broken/turned", (turned(frame, rng) for frame in some)


def tally(verdicts: list[Verdict]) -> Row:
    reasons = Counter(str(verdict.reason) for verdict in verdicts if verdict.is_ood)
    flagged = percent([verdict.is_ood for verdict in verdicts])
    return {"frames": len(verdicts), "flagged": flagged, "reasons": reasons}


def alarm_counts(events: Iterable[dict[str, Any]], count: int) -> Row:
    """Of a `Watch` over `count` frames. The delay is from half way to the next alarm."""
    events = list(events)
    starts = [event["frame"] - count // 2 for event in events if event["event"] == "alarm_start"]
    late = [start for start in starts if start >= 0]
    return {
        "flagged": 100 * events[-1]["flagged"] / events[-1]["frames"],
        "alarms, first half": len(starts) - len(late),
        "second half": len(late),
        "delay, frames": late[0] if late else "",
    }


def dusks(
    detector: Detector, folder: Path, clean: list[np.ndarray], count: int, seed: int
) -> Iterator[Row]:
    things = [Cutout.of(image, mask) for image, mask in objects(folder, LEFT)]
    for name, thing in (("nothing", None), (LEFT, things[seed % len(things)])):
        watch = Watch(detector, dusk(clean, count, thing, seed), fps=FRAME_RATE)
        yield {"left half way": name, "seed": seed} | alarm_counts(watch.events(), count)


def measure(detector: Detector, folder: Path, dusk_frames: int, seed: int) -> Row:
    clean = list(map(read_frame, image_files(folder / CLEAN)))
    judged = ((name, list(map(detector.predict, f))) for name, f in kinds(folder, clean, seed))
    return {
        "kinds": {name: tally(verdicts) for name, verdicts in judged if verdicts},
        "dusks": list(dusks(detector, folder, clean, dusk_frames, seed)) if dusk_frames else [],
    }


def over_seeds(runs: list[dict[str, Row]]) -> Iterator[Row]:
    """A row for each kind, from each seed's tallies."""
    for name in runs[0]:
        tallies = [run[name] for run in runs if name in run]
        flagged = [each["flagged"] for each in tallies]
        reasons = sum((each["reasons"] for each in tallies), Counter[str]())
        shares = (f"{why} {n / reasons.total():.0%}" for why, n in reasons.most_common())
        yield {
            "kind": name,
            "frames": tallies[0]["frames"],
            "flagged": float(np.mean(flagged)),
            "lowest": min(flagged),
            "highest": max(flagged),
            "reasons": ", ".join(shares),
        }


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option(
    "--data", required=True, type=click.Path(exists=True, path_type=Path), metavar="FOLDER"
)
@click.option("--model", type=Path, help="Measure this model in place of fitting any.")
@click.option("--seeds", type=click.IntRange(1), help="[default: 3, or 1 with --model]")
@click.option("--dusk-frames", default=400, type=click.IntRange(0), help="0 leaves the dusk out.")
@click.option("--output", type=Path, help="A JSON file for every seed's figures.")
@click.option("--effort")
@click.option("--patch-dim", type=int)
@click.option("--patch-bank-size", type=int)
def main(
    data: Path,
    model: Path | None,
    seeds: int | None,
    dusk_frames: int,
    output: Path | None,
    **asked: Any,
) -> None:
    asked = {name: value for name, value in asked.items() if value is not None}
    if model and asked:
        raise click.UsageError("--model is already fitted, so it takes no options of a fit.")
    runs = []
    with plain_messages(), tempfile.TemporaryDirectory() as scratch:
        check_layout(data)
        if output:
            check_output(output, ".json")
        path = model or Path(scratch, "model.hod")
        for seed in range(seeds or (1 if model else 3)):
            if not model:
                fit(data / "train.avi", output=path, progress=False, seed=seed, **asked).close()
            with Detector(path) as detector:
                runs.append(measure(detector, data, dusk_frames, seed))

    click.echo(f"{hardware()}\nPercentages of frames, over {len(runs)} seeds.")
    print_table(list(over_seeds([run["kinds"] for run in runs])))
    if dusk_frames:
        click.echo(f"\nWatch, through a dusk of {dusk_frames} frames.")
        print_table([row for run in runs for row in run["dusks"]])
    if output:
        report = {"hardware": hardware(), "options": asked, "runs": runs}
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()

"""Whether a model stays sound with strays in its data, after many updates, and on short clips.

python bench/robustness.py --data FOLDER

FOLDER holds camera/<set>/, inspection/<set>/train/good/ and video/{vtest.avi,cup.mp4}.
"""

import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from harness import hardware, print_table
from problems import FAR, NEAR, SUITES, Problem, listed, samples_of

import hod_edge
from hod_edge import Detector, HodError, HodWarning
from hod_edge.data.labels import ONE_CLASS
from hod_edge.data.sources import Sample, Source
from hod_edge.frames.pixels import Pixels, as_pixels
from hod_edge.frames.resize import resize
from hod_edge.training.options import EFFORTS

STRAY_SHARE, UPDATES, SIDE = 0.05, 50, 320

Row = dict[str, Any]


@dataclass(frozen=True)
class Trial:
    path: Path
    effort: str
    seed: int

    def fit(self, samples: list[Sample]) -> Detector:
        options: Row = {"effort": self.effort, "seed": self.seed, "progress": False}
        return hod_edge.fit(listed(samples), output=self.path, **options)


def flagged(detector: Detector, samples: Sequence[Sample]) -> float:
    return 100 * float(np.mean(detector.score(s.load() for s in samples) > detector.threshold))


def frames_of(video: Path) -> list[Sample]:
    return [still(frame.name, frame.load().resized((SIDE, SIDE))) for frame in samples_of(video)]


def still(name: str, image: np.ndarray) -> Sample:
    return Sample(name, ONE_CLASS, partial(as_pixels, image))


def videos(data: Path) -> Iterator[Problem]:
    """Every tenth frame is kept back. Its look-alike has an object over a ninth of the picture."""
    rng, things = np.random.default_rng(0), samples_of(data / "camera/trash/test")

    def with_object(frame: Sample) -> Sample:
        image, side = frame.load().array.copy(), SIDE // 3
        top, left = rng.integers(SIDE - side, size=2)
        thing: Pixels = things[rng.integers(len(things))].load()
        image[top : top + side, left : left + side] = resize(thing.array, (side, side))
        return still(frame.name, image)

    wrong = listed(
        [s for path in sorted(data.glob("camera/*/test")) for s in samples_of(path)[::8]]
    )
    for video in sorted((data / "video").iterdir()):
        frames = frames_of(video)
        train, known = [f for n, f in enumerate(frames) if n % 10], frames[::10]
        near = listed([with_object(frame) for frame in 4 * known])
        yield Problem(video.stem, listed(train), listed(known), {NEAR: near, FAR: wrong})


def with_strays(problem: Problem, trial: Trial) -> Iterator[Row]:
    """Half of the unknown images are mixed into the training data, and half are for testing."""
    rng, train = np.random.default_rng(trial.seed), list(problem.train.samples)
    near, far = (list(problem.unknown[kind].samples) for kind in (NEAR, FAR))
    count = round(STRAY_SHARE * len(train))

    def mixed(strays: Sequence[Sample], places: Sequence[int]) -> list[Sample]:
        samples = list(train)
        for stray, place in zip(strays, sorted(places, reverse=True), strict=False):
            samples.insert(place, Sample("stray", train[place - 1].label, stray.load))
        return samples

    def some(samples: list[Sample]) -> list[Sample]:
        return [samples[row] for row in rng.permutation(len(samples))[:count]]

    scattered, anywhere = rng.integers(1, len(train), count), int(rng.integers(1, len(train)))
    dim = still("", rng.normal(25, 6, (SIDE, SIDE, 3)).clip(0).astype(np.uint8))
    for name, samples in {
        "clean": train,
        "one odd frame": mixed([dim], [len(train)]),
        "5% wrong scenes": mixed(some(far[::2]), scattered.tolist()),
        "5% of one scene, in a run": mixed(far[::2][:count], [anywhere] * count),
        "5% look-alikes": mixed(some(near[::2]), scattered.tolist()),
    }.items():
        with trial.fit(samples) as detector:
            named = detector.model.strays
            yield {
                "set": problem.name,
                "data": name,
                "strays named": f"{named.count('stray')} of {len(samples) - len(train)}",
                "others named": len(named) - named.count("stray"),
                "false alarms %": flagged(detector, list(problem.known.samples)),
                "look-alikes caught %": flagged(detector, near[1::2]),
                "wrong scenes caught %": flagged(detector, far[1::2]),
            }


def many_updates(problem: Problem, trial: Trial, data: Path) -> Iterator[Row]:
    """A third of the fresh images each for adding, calibrating and testing, in runs of ten."""
    rng, known = np.random.default_rng(trial.seed), list(problem.known.samples)
    to_add, to_calibrate, test = (
        [s for n, s in enumerate(known) if n // 10 % 3 == third] for third in range(3)
    )
    tests = [test, *(list(problem.unknown[kind].samples) for kind in (NEAR, FAR))]
    others = {
        path.parent.name: samples_of(path) for path in sorted(data.glob("inspection/*/train"))
    }

    def batch(samples: list[Sample], label: str | None = None) -> Source:
        rows = np.sort(rng.permutation(len(samples))[: rng.integers(20, 100)])
        return listed([samples[row]._replace(label=label or samples[row].label) for row in rows])

    def new_class() -> object:
        name = str(rng.choice(list(others)))
        return hod_edge.bank_add(trial.path, batch(others[name], name))

    changes: list[Callable[[], object]] = [
        lambda: hod_edge.bank_add(trial.path, batch(to_add)),
        lambda: hod_edge.bank_add(trial.path, batch(to_add, ONE_CLASS)),
        new_class,
        lambda: hod_edge.calibrate(trial.path, batch(to_calibrate)),
        lambda: hod_edge.calibrate(trial.path, batch(to_calibrate, ONE_CLASS)),
    ]
    with trial.fit(list(problem.train.samples)) as detector:
        before, size, refused = [flagged(detector, t) for t in tests], trial.path.stat().st_size, 0
        for change in rng.integers(len(changes), size=UPDATES):
            try:
                changes[change]()
            except HodError:
                refused += 1
        detector.reload()
        after = [flagged(detector, t) for t in tests]
    titles = ("false alarms %", "look-alikes caught %", "wrong scenes caught %")
    shifts = {t: f"{a:.1f} -> {b:.1f}" for t, a, b in zip(titles, before, after, strict=True)}
    growth = (trial.path.stat().st_size - size) / 1e3
    yield {"set": problem.name, **shifts, "refused": refused, "KB more": growth}


def ranges(data: Path, trial: Trial) -> Iterator[Row]:
    """Fit on one stretch of a recording or a folder, and count false alarms on all the rest."""
    rng = np.random.default_rng(trial.seed)
    sources: dict[str, tuple[list[Sample], tuple[int, ...]]] = {
        "vtest.avi": (frames_of(data / "video/vtest.avi"), (100, 150, 200, 300, 400, 500, 600) * 2)
    }
    sources["cup.mp4"] = frames_of(data / "video/cup.mp4"), (100, 150)
    for folder in sorted(data.glob("inspection/*/train")):
        samples = samples_of(folder) + samples_of(folder.parent / "test/good")
        samples = [sample._replace(label=ONE_CLASS) for sample in samples]
        sources[folder.parent.name] = samples, (30, 60, len(samples) // 3, len(samples) // 2)
    for name, (samples, lengths) in sources.items():
        for length in lengths:
            start = int(rng.integers(len(samples) - length))
            with trial.fit(samples[start : start + length]) as detector:
                rate = flagged(detector, samples[:start] + samples[start + length :])
                calibration = detector.model.calibration()
            low, high = (100 * limit for limit in calibration.false_alarm_range)
            outcome = "inside" if low <= rate <= high else "below" if rate < low else "above"
            yield {
                "source": name,
                "images": length,
                "independent": calibration.independent_images,
                "range %": f"{low:.1f} to {high:.1f}",
                "flagged %": rate,
                "outcome": "no promise" if calibration.images_lacking else outcome,
            }


def show(rows: Iterator[Row]) -> None:
    """Each row as it comes, and then the table."""
    done = []
    for row in rows:
        click.echo(
            ", ".join(f"{v:.1f}" if isinstance(v, float) else str(v) for v in row.values()),
            err=True,
        )
        done.append(row)
    print_table(done)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True)
@click.option("--only", type=click.Choice(["strays", "updates", "ranges"]))
@click.option("--suite", default="camera", type=click.Choice(["camera", "tuning"]))
@click.option("--set", "names", multiple=True, help="Only the set or video of this name.")
@click.option("--effort", default="default", type=click.Choice(list(EFFORTS)))
@click.option("--seed", default=0)
def main(
    data: Path, only: str | None, suite: str, names: Sequence[str], effort: str, seed: int
) -> None:
    click.echo(", ".join(f"{key}: {value}" for key, value in hardware().items()))
    warnings.simplefilter("ignore", HodWarning)

    def chosen(*problems: Problem) -> list[Problem]:
        return [p for p in {p.name: p for p in problems}.values() if p.name in (names or [p.name])]

    with tempfile.TemporaryDirectory() as scratch:
        trial, sets = Trial(Path(scratch, "model.hod"), effort, seed), list(SUITES[suite](data))
        if only in (None, "strays"):
            show(row for p in chosen(*sets, *videos(data)) for row in with_strays(p, trial))
        if only in (None, "updates"):
            show(row for p in chosen(*sets) for row in many_updates(p, trial, data))
        if only in (None, "ranges"):
            show(ranges(data, trial))


if __name__ == "__main__":
    main()

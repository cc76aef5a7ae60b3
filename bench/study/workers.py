"""Runs the jobs that are not cached yet, here or in other processes."""

import multiprocessing
import pickle
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import ExitStack
from pathlib import Path

from harness import timed

from hod_edge.training.checkpoint import Checkpoint
from study.cache import Cache
from study.jobs import Job
from study.measure import Figures
from study.splits import Splits


class Workers(ExitStack):
    """`options` are those of `train_together`."""

    def __init__(self, cache: Cache, count: int, **options: bool) -> None:
        super().__init__()
        self._cache, self._options, self._pool = cache, options, None
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        if count > 1:  # spawned, since CUDA does not survive a fork
            self._pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))
            self.callback(self._pool.shutdown, cancel_futures=True)

    def share(self, splits: Splits) -> None:
        """Make these images available to jobs."""
        (self._folder / splits.digest).write_bytes(pickle.dumps(splits, protocol=5))

    def finish(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, list[Figures]]]:
        """Each job with its figures, as they arrive. Jobs start in the order given."""
        missing = []
        for job in jobs:
            if figures := self._cache.read(job):
                yield job, figures
            else:
                missing.append(job)
        shared = self._folder, self._cache, self._options
        if self._pool:
            futures = [self._pool.submit(_work, job, *shared) for job in missing]
            done = (future.result() for future in as_completed(futures))
        else:
            done = (_work(job, *shared) for job in missing)
        yield from ((job, self._cache.read(job)) for job in done)


def _work(job: Job, folder: Path, cache: Cache, options: Mapping[str, bool]) -> Job:
    splits, training = pickle.loads((folder / job.images).read_bytes()), job.training
    unfinished = cache.path(job, ".checkpoint")
    checkpoint = None if training.fine_tuning else Checkpoint(unfinished)  # only long runs need one
    figures, seconds = timed(lambda: job.figures(splits, checkpoint=checkpoint, **options))
    cache.write(job, figures)
    unfinished.unlink(missing_ok=True)
    name = f"{training.method}, seed {training.seed}"
    print(f"{name}: {len(figures)} x {training.steps} steps in {seconds:.1f} s", flush=True)
    return job

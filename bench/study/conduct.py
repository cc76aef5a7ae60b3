"""An experiment from start to end: the searches in rounds, then the reported runs seed by seed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import product

from study.benchmarks import Benchmark
from study.experiments import Experiment
from study.jobs import Job
from study.measure import Figures
from study.methods import Setting
from study.results import Results
from study.search import Search, chosen, setting_at
from study.workers import Workers

_TUNING_SEED = 100  # not among the reported ones, so that a lucky run is not reported


class Study:
    def __init__(
        self, experiment: Experiment, benchmarks: Mapping[str, Benchmark], workers: Workers
    ) -> None:
        self._experiment, self._benchmarks, self._workers = experiment, benchmarks, workers
        self._searches = {
            entry: [Search(dim) for dim in sorted(set(experiment.tuned_dims))]
            for entry in product(benchmarks, experiment.methods)
        }
        self._trials: dict[tuple[str, str, Setting], Figures] = {}
        self._runs: dict[tuple[str, str, int], list[Figures]] = {}

    def run(self) -> Iterator[str]:
        """Yields a benchmark's name whenever its results have grown."""
        experiment = self._experiment
        for benchmark in self._benchmarks.values():
            self._workers.share(benchmark.tuning)
            self._workers.share(benchmark.reported)
        for _ in range(1 + experiment.widenings):
            self._search_further()

        jobs = {}
        for seed, (name, method) in product(range(experiment.seeds), self._searches):
            searches, images = self._searches[name, method], self._benchmarks[name].reported.digest
            settings = tuple(
                chosen(searches, d) if searches else Setting(d) for d in experiment.dims
            )
            jobs[Job(images, experiment.network, experiment.training(method, seed), settings)] = (
                name
            )
        for job, figures in self._workers.finish(list(jobs)):
            name, runs = jobs[job], zip(job.settings, figures, strict=True)
            self._runs[name, job.training.method, job.training.seed] = [
                row for run in runs for row in self._rows(name, job, *run)
            ]
            yield name

    def results(self, name: str, origin: Mapping[str, str]) -> Results:
        benchmark, experiment = self._benchmarks[name], self._experiment
        about = {"benchmark": name, "origin": origin, "plan": asdict(experiment)}
        about |= {"images": benchmark.reported.sizes, "kinds": benchmark.kinds}
        about["tuning_images"] = benchmark.tuning.sizes
        searches = [
            {"method": method, "dim": search.dim, "on_edge": search.on_edge}
            | {"best": asdict(setting_at(search.dim, search.best))}
            | {"trials": [[*point, area] for point, area in search.areas.items()]}
            for method in experiment.methods
            for search in self._searches[name, method]
        ]
        order = product([name], experiment.methods, range(experiment.seeds))
        return Results(about, searches, [row for key in order for row in self._runs.get(key, [])])

    def _search_further(self) -> None:
        """One round more for all of a benchmark's searches, if any of them is on an edge."""
        experiment, jobs = self._experiment, {}
        growing = {name for (name, _), some in self._searches.items() for s in some if s.on_edge}
        for (name, method), searches in self._searches.items():
            if name in growing:
                trials = [(search, point) for search in searches for point in search.next_points()]
                settings = tuple(setting_at(search.dim, point) for search, point in trials)
                images = self._benchmarks[name].tuning.digest
                training = experiment.training(method, _TUNING_SEED)
                jobs[Job(images, experiment.network, training, settings)] = name, method, trials
        for job, figures in self._workers.finish(list(jobs)):
            name, method, trials = jobs[job]
            for (search, point), setting, found in zip(trials, job.settings, figures, strict=True):
                search.areas[point] = _best_k(found["lines"][method])["validation_auroc"]
                self._trials[name, method, setting] = found

    def _rows(self, name: str, job: Job, setting: Setting, figures: Figures) -> Iterator[Figures]:
        """A row for each score, at the k that validation chose."""
        method, seed = job.training.method, job.training.seed
        facts = {key: value for key, value in figures.items() if key != "lines"}
        if seed:
            facts.pop("disk", None)
        for line, by_k in figures["lines"].items():
            if len(by_k) == 1 or "validation_auroc" in by_k[0]:
                scored = by_k[0] if len(by_k) == 1 else _best_k(by_k)
            else:  # this network has trained on the classes that stood in for outliers
                k = self._tuned_k(name, method, line, setting.dim)
                scored = next(each for each in by_k if each["k"] == k)
            row = {"line": line, "seed": seed} | asdict(setting) | scored
            yield row | facts if line == method else row

    def _tuned_k(self, name: str, method: str, line: str, dim: int) -> int:
        """That of the best trial in the nearest dimension searched, or 1 without a search."""
        if not (searches := self._searches[name, method]):
            return 1
        search = min(searches, key=lambda search: max(search.dim / dim, dim / search.dim))
        trial = self._trials[name, method, setting_at(search.dim, search.best)]
        return _best_k(trial["lines"][line])["k"]


def _best_k(by_k: Sequence[Figures]) -> Figures:
    return max(by_k, key=lambda figures: figures["validation_auroc"])

import numpy as np
import pytest
from click.testing import CliRunner

pytest.importorskip("pytorch_ood")

import guard as benchmark
from embeddings import Embedded


def test_tuning_reads_only_training_folders_and_fits_on_nothing_that_it_tests(tmp_path):
    def embed(folder):
        assert folder.name == "train"
        return Embedded(np.arange(200.0)[:, None], np.arange(200) // 40)

    problems = list(benchmark.tuning(tmp_path / "trash", embed))
    assert len(problems) == 4
    for train, known, look_alikes, _ in problems:
        assert not np.isin(known, train.rows).any()
        assert set(known.ravel() // 40) == set(train.labels)
        assert not np.isin(look_alikes // 40, train.labels).any()


@pytest.mark.filterwarnings("ignore::hod_edge.HodWarning")
def test_the_table_from_cached_embeddings(tmp_path, training, known, unknown):
    (tmp_path / "camera/clothes/train").mkdir(parents=True)
    (tmp_path / "embeddings").mkdir()
    parts = {"clothes-train": training, "clothes-test": known, "clothes-unknown": unknown}
    parts |= {f"{name}-test": (255 - known[0], known[1]) for name in ("trash", "steel", "land")}
    for name, (images, labels) in parts.items():
        rows = images[:200, ::4, ::4].reshape(200, -1).astype(np.float32)
        np.savez(tmp_path / f"embeddings/pixels-128-{name}.npz", rows=rows, labels=labels[:200])
    done = CliRunner().invoke(benchmark.main, ["--data", str(tmp_path), "--backbone", "pixels"])
    assert done.exit_code == 0, done.output
    table = {line.split("  ")[0]: line.split() for line in done.output.splitlines()}
    assert {"KNN, k = 1", "Mahalanobis", "RMD"} <= table.keys()
    assert float(table["Guard"][-1]) < 5  # wrong scenes missed
    assert float(table["Guard: false alarms"][-1]) <= 10

"""One detector shared between threads, while its model changes."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from hod_edge import Detector, HodError, bank_remove, undo
from hod_edge.model.file import save_model

TINY = Path(__file__).parents[1] / "released" / "format1.hod"


def test_eight_threads_get_the_single_threaded_verdicts(every_core, fitted_path, known):
    detector, images = Detector(fitted_path, device="cpu"), list(known[0][:96])
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(detector.predict, images)) == list(map(detector.predict, images))


@pytest.mark.parametrize("method", ["predict", "score", "embed"])
def test_an_answer_comes_wholly_from_one_model(every_core, tiny, known, method):
    coats = known[0][known[1] == "coat"][:5]

    def ask(detector):
        return repr(getattr(detector, method)(coats[0] if method == "predict" else coats))

    detector, done = Detector(tiny, device="cpu", threads=1), threading.Event()
    encoder, expected = detector._snapshot.backend.encoder, {ask(detector)}
    bank_remove(tiny, "coat")
    expected.add(ask(Detector(tiny, device="cpu", threads=1)))

    def keep_asking():
        answers = {ask(detector)}
        while not done.is_set():
            answers.add(ask(detector))
        return answers

    with ThreadPoolExecutor(3) as pool:
        askers = [pool.submit(keep_asking) for _ in range(3)]
        try:
            for step in range(10):
                assert detector.reload() and not detector.reload()
                bank_remove(tiny, "coat") if step % 2 else undo(tiny)
        finally:
            done.set()
    assert set().union(*(asker.result() for asker in askers)) == expected and len(expected) == 2
    assert detector._snapshot.backend.encoder is encoder


def test_a_failed_reload_changes_nothing(tiny, known):
    detector = Detector(tiny, device="cpu")
    verdict = detector.predict(known[0][0])
    model = bank_remove(tiny, "coat").after
    unrunnable = replace(model.fp32, graph=model.fp32.graph.replace(b"Cast", b"Cost"))
    save_model(replace(model, variants={"fp32": unrunnable}), tiny)
    with pytest.raises(HodError, match="graph is damaged"):
        detector.reload()
    assert detector.predict(known[0][0]) == verdict and not detector.reload()


def test_reloading_a_model_fitted_anew(model_copy, known):
    detector = Detector(model_copy, device="cpu")
    shutil.copy(TINY, model_copy)
    assert detector.reload()
    assert np.array_equal(detector.score(known[0]), Detector(TINY, device="cpu").score(known[0]))

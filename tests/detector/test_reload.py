"""One detector shared between threads, while its model changes."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from hod_edge import Detector, bank_remove, undo

TINY = Path(__file__).parents[1] / "released" / "format1.hod"


def test_eight_threads_get_the_single_threaded_verdicts(detector, known):
    images = list(known[0][:96])
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(detector.predict, images)) == list(map(detector.predict, images))


def test_a_verdict_comes_wholly_from_one_model(tmp_path, known):
    path, image = shutil.copy(TINY, tmp_path), known[0][known[1] == "coat"][0]
    detector, done = Detector(path, device="cpu"), threading.Event()
    backend, expected = detector.backend, {detector.predict(image)}
    bank_remove(path, "coat")
    expected.add(Detector(path, device="cpu").predict(image))

    def keep_asking():
        verdicts = {detector.predict(image)}
        while not done.is_set():
            verdicts.add(detector.predict(image))
        return verdicts

    with ThreadPoolExecutor(3) as pool:
        askers = [pool.submit(keep_asking) for _ in range(3)]
        try:
            for _ in range(15):
                assert detector.reload() and not detector.reload()
                undo(path)
        finally:
            done.set()
    assert set().union(*(asker.result() for asker in askers)) == expected
    assert detector.backend is backend


def test_reloading_a_model_fitted_anew(model_copy, known):
    detector = Detector(model_copy, device="cpu")
    shutil.copy(TINY, model_copy)
    assert detector.reload()
    assert np.array_equal(detector.score(known[0]), Detector(TINY, device="cpu").score(known[0]))

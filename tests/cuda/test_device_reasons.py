import numpy as np
import pytest

from hod_edge import Detector

pytestmark = pytest.mark.gpu


def test_frames_in_gpu_memory_get_their_reasons(fitted_path, stream, on_device, unknown):
    with Detector(fitted_path, device="cuda") as detector:
        frames = [np.zeros((28, 28), np.uint8), 255 - unknown[0][0]]
        verdicts = detector.predict_batch([on_device(stream, frame) for frame in frames])
    assert [verdict.reason for verdict in verdicts] == ["covered", "object"]

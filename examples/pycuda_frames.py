"""Judge frames that a PyCUDA program already has on the GPU.

python examples/pycuda_frames.py MODEL IMAGE...
"""

import sys

import numpy as np
import pycuda.autoprimaryctx  # with pycuda.autoinit's own context, each frame costs a copy
from PIL import Image
from pycuda import gpuarray

import hod_edge


def main(model: str, *paths: str) -> None:
    print("On", pycuda.autoprimaryctx.device.name())
    with hod_edge.Detector(model, device="cuda") as detector:
        for path in paths:
            # In your program, this is whatever your camera or your kernels have written.
            frame = gpuarray.to_gpu(np.array(Image.open(path).convert("RGB")))
            verdict = detector.predict(frame)
            print(f"{path}: {verdict.label} (score {verdict.score:.3f})")


if __name__ == "__main__":
    main(*sys.argv[1:])

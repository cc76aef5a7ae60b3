"""What gpu.py compares with: torch and CuPy, in every form that might be their fastest.

Both get points that are already on the hyperboloid, and need only rank by the Lorentz inner
product. They may use TF32 and leave the neighbours unsorted, which our exact search does not.
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hod_edge import geometry
from hod_edge.model.model import Model

DEVICE = "cuda"
CHUNKS = (128, 1024, 10_000)  # of queries: a small score matrix stays in the cache
Work = Callable[[], object]


def _lifted(bank: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With one side's time negated, a dot product is Lorentz's. Zeros align rows for cuBLAS."""
    padding = ((0, 0), (0, -(bank.shape[1] + 1) % 4))
    points, asked = (np.pad(geometry.exp_origin(x), padding).astype("f4") for x in (bank, queries))
    points[:, 0] *= -1
    return points, asked


def _waiting(launch: Work, wait: Work) -> Work:
    return lambda: (launch(), wait())


def searches(
    bank: np.ndarray, queries: np.ndarray, k: int, count: int
) -> Iterator[tuple[str, Work]]:
    """Named ways to search `count` times and wait."""
    lifted = _lifted(bank, queries)
    chunks = sorted({min(chunk, len(queries)) for chunk in CHUNKS})
    points, asked = (torch.from_numpy(x).to(DEVICE) for x in lifted)

    def with_torch(chunk: int) -> None:
        for part in asked.split(chunk) * count:
            (part @ points.T).topk(k, sorted=False)

    for chunk, precision in product(chunks, ("highest", "high")):
        if 8 * chunk * len(bank) > torch.cuda.mem_get_info()[0] / 2:
            continue
        torch.set_float32_matmul_precision(precision)
        yield "torch", _waiting(partial(with_torch, chunk), torch.cuda.synchronize)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            with_torch(chunk)
        yield "torch, graph", _waiting(graph.replay, torch.cuda.synchronize)
    torch.set_float32_matmul_precision("highest")

    if find_spec("cupy"):
        import cupy

        negated, rows = cupy.asarray(-lifted[0].T), cupy.asarray(lifted[1])

        def with_cupy(chunk: int) -> None:
            for _, start in product(range(count), range(0, len(rows), chunk)):
                cupy.argpartition(rows[start : start + chunk] @ negated, k - 1, axis=1)

        for chunk in chunks[:2]:  # it sorts, in several times the matrix's memory
            yield "CuPy", _waiting(partial(with_cupy, chunk), cupy.cuda.Device().synchronize)
        cupy.get_default_memory_pool().free_all_blocks()


def pipelines(model: Model, frame: np.ndarray, place: str) -> Iterator[Work]:
    """Eager torch from a frame to a verdict, with the model's backbone and a smaller head."""
    import timm

    scorer, backbone = model.fp32.scorer, model.settings.backbone
    tangents = scorer.bank.tangents
    bank = torch.from_numpy(-_lifted(tangents, tangents)[0][:, : model.dim + 1]).to(DEVICE)
    pixels = torch.from_numpy(frame).to(DEVICE if place == "GPU" else "cpu")

    @torch.inference_mode()
    def is_ood(network: Any, head: Any, dtype: torch.dtype) -> bool:
        image = pixels.to(DEVICE).permute(2, 0, 1)[None].to(dtype)
        image = functional.interpolate(image, model.preprocessing.shape, mode="area") / 127.5 - 1
        point: Tensor = geometry.exp_origin(head(network(image)[-1].mean((2, 3)).float()))
        return bool((point @ bank.T).topk(scorer.k, largest=False).values[0, -1] > 2)

    for dtype in (torch.float32, torch.float16):
        network: Any = timm.create_model(backbone, features_only=True)
        head = torch.nn.Linear(network.feature_info.channels()[-1], model.dim, device=DEVICE)
        yield partial(is_ood, network.eval().to(DEVICE, dtype), head, dtype)

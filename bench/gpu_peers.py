"""What gpu.py compares with: torch and CuPy, in every form that might be their fastest.

Both get points that are already on the hyperboloid, and need only rank by the Lorentz inner
product. They may use TF32 and leave the neighbours unsorted, which our exact search does not.
"""

import copy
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
from hod_edge.scoring.patches import HOTTEST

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

    selections: list[Callable[[Tensor], object]] = [lambda scores: scores.topk(k, sorted=False)]
    if k == 1:
        selections.append(lambda scores: scores.max(1))

    def with_torch(chunk: int, select: Callable[[Tensor], object]) -> None:
        for part in asked.split(chunk) * count:
            select(part @ points.T)

    for chunk, precision, select in product(chunks, ("highest", "high"), selections):
        if 8 * chunk * len(bank) > torch.cuda.mem_get_info()[0] / 2:
            continue
        torch.set_float32_matmul_precision(precision)
        yield "torch", _waiting(partial(with_torch, chunk, select), torch.cuda.synchronize)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            with_torch(chunk, select)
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
    """Eager torch from a frame to a verdict, with our stages and banks but smaller heads."""
    import timm

    from hod_edge.training.backbones import Backbone, TimmStages

    scorer, name, shape = model.fp32.scorer, model.settings.backbone, model.preprocessing.shape
    sized = {"img_size": shape} if timm.get_pretrained_cfg_value(name, "fixed_input_size") else {}
    stages = TimmStages(timm.create_model(name, num_classes=0, **sized))  # type: ignore[arg-type]
    backbone = Backbone(name, stages, shape, cut=model.settings.focus == "patches")
    maps = backbone(torch.zeros(1, 3, *shape))
    of_frame = _search(maps.frame[-1].shape[1], scorer.bank.tangents, scorer.k)
    of_cells = scorer.patches and _search(maps.patch[-1].shape[1], scorer.patches.tangents, 1)
    pixels = torch.from_numpy(frame).to(DEVICE if place == "GPU" else "cpu")

    @torch.inference_mode()
    def is_ood(network: Any, dtype: torch.dtype) -> bool:
        image = pixels.to(DEVICE).permute(2, 0, 1)[None].to(dtype)
        maps = network(functional.interpolate(image, shape, mode="area") / 255)
        score = of_frame(maps.frame[-1].mean((2, 3)))
        if of_cells:
            score = score.maximum(of_cells(maps.patch[-1][0].flatten(1).T).topk(HOTTEST)[0].mean())
        return bool(score > 2)

    for dtype in (torch.float32, torch.float16):
        yield partial(is_ood, copy.deepcopy(backbone).to(DEVICE, dtype), dtype)


def _search(channels: int, tangents: np.ndarray, k: int) -> Callable[[Tensor], Tensor]:
    """From (n, channels) to the cosh of each one's distance to its k-th nearest row."""
    dim = tangents.shape[1]
    head = torch.nn.Linear(channels, dim, device=DEVICE)
    bank = torch.from_numpy(-_lifted(tangents, tangents)[0][:, : dim + 1]).to(DEVICE)

    def search(vectors: Tensor) -> Tensor:
        points: Tensor = geometry.exp_origin(head(vectors.float()))
        return (points @ bank.T).topk(k, largest=False).values[:, -1]

    return search

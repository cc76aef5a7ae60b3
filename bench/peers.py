"""What users would otherwise run, on the same backbone and input size as a model of ours."""

from collections.abc import Callable

import cv2
import faiss
import numpy as np
import torch
from PIL import Image
from pytorch_ood.detector import KNN, RMD, Mahalanobis
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torchvision import transforms

from hod_edge.backends.cpu import CpuEncoder
from hod_edge.data.stack import ImageStack
from hod_edge.model.model import Model
from hod_edge.training.augment import float_batches
from hod_edge.training.backbones import pretrained_backbone
from hod_edge.training.export import export_graph


class LastStage(nn.Module):
    def __init__(self, backbone: str, shape: tuple[int, int]) -> None:
        super().__init__()
        self.backbone = pretrained_backbone(backbone, shape)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {"head": self.backbone.summary(images)}

    def of(self, stack: ImageStack) -> Tensor:
        return torch.cat(
            [self.backbone.summary(batch) for batch in float_batches(stack, np.arange(len(stack)))]
        )


def pipelines(
    model: Model, frames: list[np.ndarray], threads: int
) -> dict[str, Callable[[int], object]]:
    """From a frame to a score, with as many rows as `model`. A flat search takes as long on any."""
    threadpool_limits(threads)
    torch.set_num_threads(threads)
    cv2.setNumThreads(threads)
    shape, k = model.preprocessing.shape, model.fp32.scorer.k
    network, rows = LastStage(model.settings.backbone, shape), len(model.fp32.scorer.bank)
    bank = torch.rand(rows, network.backbone.summary(torch.zeros(1, 3, *shape)).shape[1])

    knn = KNN(network.backbone.summary, k=k)
    knn.fit_features(bank, torch.zeros(rows))
    prepare = transforms.Compose([transforms.Resize(shape), transforms.ToTensor()])

    @torch.inference_mode()
    def pytorch_ood(count: int) -> object:
        return knn(prepare(Image.fromarray(frames[count % len(frames)]))[None])

    encode, index = (
        CpuEncoder(export_graph(network, shape), threads),
        faiss.IndexFlatIP(len(bank.T)),
    )
    index.add(nn.functional.normalize(bank).numpy())

    def hand_built(count: int) -> object:
        image = cv2.resize(frames[count % len(frames)], shape[::-1], interpolation=cv2.INTER_AREA)
        feature = encode(image[None]).head
        return index.search(feature / np.linalg.norm(feature), k)

    return {"pytorch-ood KNN": pytorch_ood, "OpenCV + onnxruntime + faiss": hand_built}


def detectors(
    features: Tensor, labels: np.ndarray
) -> dict[str, tuple[Callable[[Tensor], Tensor], int]]:
    """pytorch-ood's detectors fitted on `features`, each with the bytes that it has to keep."""
    classes = torch.from_numpy(np.unique(labels, return_inverse=True)[1])
    width, count = features.shape[1], int(classes.max()) + 1
    found = {
        f"KNN, k = {k}": (
            KNN(None, k).fit_features(features, classes).predict_features,
            features.nbytes,
        )
        for k in (1, 50)
    }
    if count > 1:
        unit = nn.functional.normalize
        plain = Mahalanobis(None).fit_features(unit(features), classes)
        relative = RMD(None).fit_features(unit(features), classes)
        gaussian = 4 * width * (width + count)
        found["Mahalanobis"] = (lambda z: plain.predict_features(unit(z)), gaussian)
        found["RMD"] = (lambda z: relative.predict_features(unit(z)), 2 * gaussian)
    return found

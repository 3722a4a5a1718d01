"""From the network's output to detections."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from detector.anchors import decode_boxes
from detector.model import Detector
from detector.scenes import NUM_CLASSES, Scene

_BATCH_SIZE = 8
# Candidates are cut by rank and not by score, because each loss has its own scale of scores.
_CANDIDATES = 500
_MAX_DETECTIONS = 100
_NMS_IOU = 0.4


@dataclass(frozen=True)
class Detections:
    boxes: Tensor  # [detections, 4], as x1, y1, x2, y2
    classes: Tensor
    scores: Tensor  # falling


@torch.no_grad()
def predict(model: Detector, scenes: list[Scene]) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the logits and the box offsets of each scene."""
    model.eval()
    for images in torch.stack([scene.image for scene in scenes]).split(_BATCH_SIZE):
        yield from zip(*model(images.to(model.anchors.device)), strict=True)


def detect(model: Detector, scenes: list[Scene]) -> list[Detections]:
    """Return each scene's best detections after non-maximum suppression, on the CPU."""
    detections = []
    for logits, offsets in predict(model, scenes):
        best_logits, best = logits.flatten().topk(_CANDIDATES)
        anchor, classes = best // NUM_CLASSES, best % NUM_CLASSES
        boxes = decode_boxes(offsets[anchor], model.anchors[anchor])
        kept = batched_nms(boxes, best_logits, classes, _NMS_IOU)[:_MAX_DETECTIONS]
        detections.append(
            Detections(boxes[kept].cpu(), classes[kept].cpu(), best_logits[kept].sigmoid().cpu())
        )
    return detections

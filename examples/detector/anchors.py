"""The anchor grid, the label of each anchor, and boxes as offsets from anchors."""

import math

import torch
from torch import Tensor
from torch.utils.data import TensorDataset
from torchvision.ops import box_convert, box_iou

from detector.scenes import IMAGE_SIZE, NUM_CLASSES, Scene

STRIDE = 4
# Width and height. Digits are mostly taller than wide, and a 1 is much taller.
ANCHOR_SHAPES = [(ratio * height, height) for height in (11, 14, 17) for ratio in (0.4, 0.7, 1.0)]

BACKGROUND = NUM_CLASSES  # the loss's default background_index
IGNORE = -1
UNMATCHED = -1
_MATCH_IOU = 0.5


def make_anchors() -> Tensor:
    """Return [anchors, 4] boxes, ordered by row, then column, then shape."""
    centres = torch.arange(STRIDE / 2, IMAGE_SIZE, STRIDE).tolist()
    boxes = [(x, y, *shape) for y in centres for x in centres for shape in ANCHOR_SHAPES]
    return box_convert(torch.tensor(boxes), "cxcywh", "xyxy")


def is_positive(labels: Tensor) -> Tensor:
    return (labels != BACKGROUND) & (labels != IGNORE)


def assign(anchors: Tensor, scene: Scene) -> tuple[Tensor, Tensor]:
    """Return each anchor's label, and the index of the box that it regresses to, or UNMATCHED.

    Only an object's best anchor is positive. The others that overlap it well are neither right
    nor wrong, so the classification loss ignores them; they may fire, so they learn its box.
    """
    labels = torch.full((len(anchors),), BACKGROUND, dtype=torch.int8)
    matches = torch.full_like(labels, UNMATCHED)
    if len(scene.boxes) == 0:
        return labels, matches
    iou = box_iou(scene.boxes, anchors)
    best_iou, best_box = iou.max(dim=0)
    near = best_iou >= _MATCH_IOU
    labels[near] = IGNORE
    matches[near] = best_box[near].to(torch.int8)
    best_anchor = iou.argmax(dim=1)
    labels[best_anchor] = scene.classes.to(torch.int8)
    matches[best_anchor] = torch.arange(len(scene.boxes), dtype=torch.int8)
    return labels, matches


def make_training_set(scenes: list[Scene]) -> TensorDataset:
    """Assign anchors once, ahead of training. An item is (image, labels, matches, boxes)."""
    anchors = make_anchors()
    labels, matches = zip(*(assign(anchors, scene) for scene in scenes), strict=True)
    return TensorDataset(
        torch.stack([scene.image for scene in scenes]),
        torch.stack(labels),
        torch.stack(matches),
        torch.nn.utils.rnn.pad_sequence([scene.boxes for scene in scenes], batch_first=True),
    )


def encode_boxes(boxes: Tensor, anchors: Tensor) -> Tensor:
    """Return the shift of each centre in anchor sizes, and the log of each ratio of sizes."""
    centre, size = _centre_and_size(boxes)
    anchor_centre, anchor_size = _centre_and_size(anchors)
    return torch.cat([(centre - anchor_centre) / anchor_size, (size / anchor_size).log()], dim=-1)


def decode_boxes(offsets: Tensor, anchors: Tensor) -> Tensor:
    """Undo `encode_boxes`."""
    shift, log_ratio = offsets.chunk(2, dim=-1)
    anchor_centre, anchor_size = _centre_and_size(anchors)
    size = anchor_size * log_ratio.clamp(max=math.log(IMAGE_SIZE)).exp()  # exp must not overflow
    centre = anchor_centre + shift * anchor_size
    return box_convert(torch.cat([centre, size], dim=-1), "cxcywh", "xyxy")


def _centre_and_size(boxes: Tensor) -> tuple[Tensor, ...]:
    return box_convert(boxes, "xyxy", "cxcywh").chunk(2, dim=-1)

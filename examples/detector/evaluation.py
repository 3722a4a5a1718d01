"""COCO average precision, computed by faster-coco-eval."""

from typing import Any, NamedTuple

from faster_coco_eval import COCO, COCOeval_faster
from torch import Tensor
from torchvision.ops import box_convert

from detector.inference import Detections
from detector.scenes import IMAGE_SIZE, NUM_CLASSES, Scene


class AveragePrecision(NamedTuple):
    """In percent, averaged over classes."""

    ap: float  # COCO's mAP: the mean over IoU thresholds from 0.5 to 0.95
    ap50: float  # at IoU 0.5


def average_precision(scenes: list[Scene], detections: list[Detections]) -> AveragePrecision:
    objects, results = [], []
    for image_id, (scene, found) in enumerate(zip(scenes, detections, strict=True)):
        objects += _coco_records(image_id, scene.boxes, scene.classes)
        records = _coco_records(image_id, found.boxes, found.classes)
        results += [
            record | {"score": score}
            for record, score in zip(records, found.scores.tolist(), strict=True)
        ]
    truth = COCO(
        {
            "images": [
                {"id": index, "width": IMAGE_SIZE, "height": IMAGE_SIZE}
                for index in range(len(scenes))
            ],
            "categories": [{"id": digit, "name": str(digit)} for digit in range(NUM_CLASSES)],
            "annotations": [record | {"id": index} for index, record in enumerate(objects, 1)],
        }
    )
    evaluation = COCOeval_faster(truth, truth.loadRes(results), "bbox")
    evaluation.run()
    return AveragePrecision(*(100 * float(value) for value in evaluation.stats[:2]))


def _coco_records(image_id: int, boxes: Tensor, classes: Tensor) -> list[dict[str, Any]]:
    return [
        {
            "image_id": image_id,
            "category_id": digit,
            "bbox": box,
            "area": box[2] * box[3],
            "iscrowd": 0,
        }
        for box, digit in zip(
            box_convert(boxes, "xyxy", "xywh").tolist(), classes.tolist(), strict=True
        )
    ]

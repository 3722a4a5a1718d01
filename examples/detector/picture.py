"""A picture of scenes with their detections."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torchvision.ops import box_iou

from detector.inference import Detections
from detector.scenes import IMAGE_SIZE, Scene

_MIN_SCORE = 0.35
_CORRECT_IOU = 0.5
_CORRECT, _WRONG, _MISSED = "#4dd2ff", "#ff5c33", "#ffe14d"


def save_picture(scenes: list[Scene], detections: list[Detections], path: Path) -> None:
    """Draw the scenes side by side."""
    figure = Figure(figsize=(3 * len(scenes), 3.3), layout="constrained")
    panels = figure.subplots(1, len(scenes), squeeze=False)[0]
    for axes, scene, found in zip(panels, scenes, detections, strict=True):
        _draw_scene(axes, scene, found)
    figure.suptitle(
        f"Detections scoring {_MIN_SCORE} or more. Blue: correct. Red: wrong. Dashed: missed.",
        fontsize=11,
    )
    figure.savefig(path, dpi=100)


def _draw_scene(axes: Axes, scene: Scene, found: Detections) -> None:
    axes.imshow(
        scene.image[0], cmap="gray", vmin=0, vmax=255, extent=(0, IMAGE_SIZE, IMAGE_SIZE, 0)
    )
    axes.set_axis_off()
    shown = found.scores >= _MIN_SCORE
    boxes, classes = found.boxes[shown], found.classes[shown]
    hits = (box_iou(boxes, scene.boxes) >= _CORRECT_IOU) & (classes[:, None] == scene.classes)
    for box in scene.boxes[~hits.any(dim=0)].tolist():
        _draw_box(axes, box, _MISSED, "--")
    for box, digit, correct in zip(boxes.tolist(), classes.tolist(), hits.any(dim=1), strict=True):
        colour = _CORRECT if correct else _WRONG
        _draw_box(axes, box, colour, "-")
        tag = {"facecolor": colour, "linewidth": 0, "pad": 0.8}
        axes.text(box[0], box[1], str(digit), fontsize=7, ha="right", va="top", bbox=tag)


def _draw_box(axes: Axes, box: list[float], colour: str, style: str) -> None:
    left, top, right, bottom = box
    axes.add_patch(
        Rectangle((left, top), right - left, bottom - top, fill=False, color=colour, ls=style)
    )

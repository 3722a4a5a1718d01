"""Labelling mistakes."""

import torch
from detector.scenes import NUM_CLASSES, Scene


def corrupt_labels(scenes: list[Scene], share: float) -> list[Scene]:
    """Spoil `share` of the objects: half of those lose their box, half get another class."""
    generator = torch.Generator().manual_seed(0)
    corrupted = []
    for scene in scenes:
        draw = torch.rand(len(scene.classes), generator=generator)
        shift = torch.randint(1, NUM_CLASSES, scene.classes.shape, generator=generator)
        classes = torch.where(draw < share, (scene.classes + shift) % NUM_CLASSES, scene.classes)
        kept = draw >= share / 2
        corrupted.append(Scene(scene.image, scene.boxes[kept], classes[kept]))
    return corrupted

"""The network: a few convolutions, then class logits and box offsets for every anchor."""

import torch
from torch import Tensor, nn
from torchvision.ops import Conv2dNormActivation

import focal_cuda
from detector.anchors import ANCHOR_SHAPES, make_anchors
from detector.scenes import NUM_CLASSES

_WIDTH = 32


class Detector(nn.Module):
    """A one-stage detector. Every class starts at probability `prior`."""

    anchors: Tensor

    def __init__(self, prior: float = 0.01) -> None:
        super().__init__()
        self.backbone = nn.Sequential(
            Conv2dNormActivation(1, _WIDTH // 2, kernel_size=4, stride=2, padding=1),
            Conv2dNormActivation(_WIDTH // 2, _WIDTH, kernel_size=4, stride=2, padding=1),
            Conv2dNormActivation(_WIDTH, _WIDTH),
            Conv2dNormActivation(_WIDTH, _WIDTH),
        )
        self.class_head = nn.Conv2d(_WIDTH, len(ANCHOR_SHAPES) * NUM_CLASSES, kernel_size=1)
        self.box_head = nn.Conv2d(_WIDTH, len(ANCHOR_SHAPES) * 4, kernel_size=1)
        for head in (self.class_head, self.box_head):
            nn.init.normal_(head.weight, std=0.01)
        # Without the prior, the first steps are spent on the loss of the easy background.
        focal_cuda.init_prior_bias(self.class_head, prior)
        self.register_buffer("anchors", make_anchors(), persistent=False)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Map uint8 images to logits [batch, anchors, classes] and offsets [batch, anchors, 4]."""
        features = self.backbone(images / 127.5 - 1)
        return self._per_anchor(self.class_head(features)), self._per_anchor(
            self.box_head(features)
        )

    def _per_anchor(self, maps: Tensor) -> Tensor:
        # A view and no copy, because the maps are channels_last.
        return maps.permute(0, 2, 3, 1).reshape(len(maps), len(self.anchors), -1)

"""What is timed. A case's name is its row in docs/performance.md."""

from typing import NamedTuple

import torch

FCOS, RETINANET, OBJECTS365 = (2, 22_400, 80), (2, 120_087, 91), (2, 201_600, 365)
TINY, MASKS = (2, 4, 8), (20, 512, 512)
ODD = (3, 17_003, 37)  # no kernel was tuned to it
fp16, bf16 = torch.float16, torch.bfloat16


class Case(NamedTuple):
    name: str
    shape: tuple[int, ...]
    target: float | None = 2.5  # the CPU goal, against torch.compile
    loss: str = "labels"  # or dense, mask, smoothed, quality, varifocal, gaussian
    dtype: torch.dtype = torch.float32
    gamma: float = 2.0
    class_dim: int = 2
    holding: str = "contiguous"  # or misaligned, strided
    weight: str | None = None  # anchor or class
    reduction: str = "sum"
    upstream: str = "expected"  # or unexpected, unknown, "no gradient"
    interface: str = "function"  # or module, compiled
    logits: tuple[float, float] = (-6.0, 1.5)  # mean and spread
    special: tuple[float, float] = (0.002, 0.003)  # shares of positive and ignored anchors


def _paths(shape: tuple[int, int, int], dtype: torch.dtype) -> list[Case]:
    """One option at a time."""
    batch, anchors, classes = shape
    count = batch * anchors * classes

    def case(name: str, shape: tuple[int, ...] = shape, **options: object) -> Case:
        return Case(name, shape, dtype=dtype)._replace(**options)  # type: ignore[arg-type]

    return [
        case("gamma 1.5", gamma=1.5),
        case("gamma 0", gamma=0.0),
        case("planes", (batch, classes, anchors), class_dim=1),
        case("K = 1", (batch, count // batch, 1)),
        case("K = 1203", (batch, count // batch // 1203, 1203)),
        case("10% positive, 10% ignored", special=(0.1, 0.1)),
        case("logits at initialisation", logits=(-4.6, 0.1)),
        case("anchor weights", weight="anchor"),
        case("class weights", weight="class"),
        case("misaligned", holding="misaligned"),
        case("strided", holding="strided"),
        case("mean", reduction="mean"),
        case("no reduction", reduction="none"),
        case("no gradient", upstream="no gradient"),
        case("unexpected upstream", upstream="unexpected"),
        case("grad_scale=None", upstream="unknown"),
        case("label smoothing", loss="smoothed"),
        case("as a module", interface="module"),
        case("under torch.compile", interface="compiled"),
        case("dense, as a module", loss="dense", interface="module"),
        case("dense, gamma 0", loss="dense", gamma=0.0),
        case("dense, import swapped", loss="dense", upstream="unexpected"),
        case("dense, no reduction", loss="dense", reduction="none"),
        case("dense, anchor weights", loss="dense", weight="anchor"),
        case("dense, under torch.compile", loss="dense", interface="compiled"),
    ]


def _variants(shape: tuple[int, ...], dtype: torch.dtype) -> list[Case]:
    return [
        case
        for loss in ("quality", "varifocal", "gaussian")
        for case in (
            Case(loss, shape, 4, loss, dtype),
            Case(f"{loss}, fp16 module", shape, 2.5, loss, fp16, interface="module"),
            Case(f"{loss}, under torch.compile", shape, 2.5, loss, dtype, interface="compiled"),
        )
    ]


CPU_CASES = [
    Case("64 logits", TINY, None),
    Case("64 logits, dense", TINY, None, "dense"),
    Case("64 logits, import swapped", TINY, None, "dense", upstream="unexpected"),
    Case("64 logits, no reduction", TINY, None, "dense", reduction="none"),
    Case("64 logits, strided, weights", TINY, None, holding="strided", weight="anchor"),
    Case("64 logits, as a module", TINY, None, interface="module"),
    Case("64 logits, under torch.compile", TINY, None, interface="compiled"),
    Case("4,000 logits", (2, 100, 20), None),
    Case("100,000 logits", (2, 3200, 16), 6),
    Case("DINO", (2, 900, 80), 6),
    Case("FCOS", FCOS, 6),
    Case("PointPillars", (4, 321_408, 3), 6),
    Case("RetinaNet", RETINANET, 6),
    Case("RetinaNet, 80 classes", (2, 201_600, 80), 6),
    Case("a tenth of Objects365", (2, 20_160, 365), 6),
    Case("Objects365", OBJECTS365, 6),
    Case("an odd shape", ODD, 6),
    Case("FCOS, fp16", FCOS, 6, dtype=fp16),
    Case("FCOS, bf16", FCOS, 6, dtype=bf16),
    Case("FCOS, dense", FCOS, 4, "dense"),
    Case("RetinaNet, dense", RETINANET, 4, "dense"),
    Case("mask head", MASKS, 4, "mask"),
    Case("mask head, bf16", MASKS, 4, "mask", bf16),
    Case("mask head, gamma 1.5", MASKS, 2.5, "mask", gamma=1.5),
    Case("mask head, gamma 0", MASKS, 2.5, "mask", gamma=0.0),
    Case("mask head, fp16, no reduction", MASKS, 2.5, "mask", fp16, reduction="none"),
    Case("mask head, bf16, import swapped", MASKS, 2.5, "mask", bf16, upstream="unexpected"),
    *_variants(FCOS, torch.float32),
    *_paths(ODD, torch.float32),
    Case("bf16, unexpected upstream", ODD, dtype=bf16, upstream="unexpected"),
    Case("bf16, dense, import swapped", ODD, loss="dense", dtype=bf16, upstream="unexpected"),
]

# The most telling first, since the GPU check stops at its time limit.
GPU_CASES = [
    Case("Objects365, fp16", OBJECTS365, dtype=fp16),
    Case("Objects365, dense", OBJECTS365, loss="dense"),
    Case("RetinaNet x 5, bf16", (10, 120_087, 91), dtype=bf16),
    Case("Objects365", OBJECTS365),
    Case("RetinaNet, fp16", RETINANET, dtype=fp16),
    Case("DINO, fp16", (2, 900, 80), dtype=fp16),
    Case("FCOS, fp16", FCOS, dtype=fp16),
    Case("PointPillars, fp16", (4, 321_408, 3), dtype=fp16),
    Case("mask head, fp16", MASKS, loss="mask", dtype=fp16),
    *_paths((8, 201_600, 80), bf16),
    *_variants((8, 201_600, 80), bf16),
    Case("fp32, unexpected upstream", OBJECTS365, upstream="unexpected"),
    Case("fp32, dense, import swapped", OBJECTS365, loss="dense", upstream="unexpected"),
    Case("OpenImages, fp16", (32, 120_087, 264), dtype=fp16),
]

"""Checks of the arguments, before any launch. The kernels check the values as they read them."""

import math
import operator
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from .context import readable_on_host
from .problem import Coefficients, Operands, Options, Scalar

FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
SIGNED = (torch.int64, torch.int32, torch.int16, torch.int8)
INTEGERS = (*SIGNED, torch.uint8, torch.uint16, torch.uint32, torch.uint64)
WEIGHTS = (*FLOATS, torch.bool)
TARGETS = (*WEIGHTS, *INTEGERS)
KINDS = {
    FLOATS: "float16, bfloat16, float32 or float64",
    INTEGERS: "an integer dtype",
    WEIGHTS: "a float or bool dtype",
    TARGETS: "a float, integer or bool dtype",
}
MAX_CLASSES = 2**30  # the kernels keep a position within a row in 32 bits


def tensor(name: str, value: Any, dtypes: tuple[torch.dtype, ...], inputs: Tensor) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    if value.dtype not in dtypes:
        raise TypeError(f"{name} must have {KINDS[dtypes]}, got {value.dtype}")
    if value.layout != torch.strided or value.is_nested:
        raise TypeError(f"{name} must be an ordinary strided tensor, not a sparse or nested one")
    if value is not inputs and value.device != inputs.device:
        raise ValueError(f"{name} is on {value.device}, but inputs is on {inputs.device}")


def _shape(name: str, value: Tensor, expected: tuple[int, ...], meaning: str) -> None:
    if value.shape != expected:
        raise ValueError(f"{name} must have {meaning}, {list(expected)}, got {list(value.shape)}")


def broadcasts(name: str, value: Tensor, other: str, shape: torch.Size) -> None:
    pairs = zip(reversed(value.shape), reversed(shape), strict=False)
    if value.dim() > len(shape) or any(own != size and own != 1 for own, size in pairs):
        raise ValueError(
            f"{name} must broadcast to the shape of {other}, {list(shape)}, got {list(value.shape)}"
        )


def _weight(weight: Tensor | None, inputs: Tensor, other: str, shape: torch.Size) -> None:
    if weight is not None:
        tensor("weight", weight, WEIGHTS, inputs)
        broadcasts("weight", weight, other, shape)


def _number(name: str, value: Any) -> None:
    if not isinstance(value, (float, int, torch.SymInt, torch.SymFloat, Real)):
        raise TypeError(f"{name} must be a number or a tensor, got {type(value).__name__}")


def coefficient(name: str, value: Any, high: float = math.inf, *, off: bool = False) -> Scalar:
    """A finite value in [0, high], or -1 where that switches it off."""
    if isinstance(value, (float, int)) and 0 <= value < high:
        return float(value)
    if isinstance(value, Tensor):
        if not readable_on_host(value):
            return value
        valid = bool(
            ((value >= 0) & (value <= high) & value.isfinite() | off & (value == -1)).all()
        )
    else:
        _number(name, value)
        value = float(value)
        valid = (0 <= value <= high and value < math.inf) or (off and value == -1)
    if not valid:
        expected = "finite and at least 0" if high == math.inf else f"in [0, {high:g}]"
        raise ValueError(f"{name} must be {expected}{', or -1 for none' * off}, got {value}")
    return value


def scale(name: str, value: Any, inputs: Tensor) -> Scalar | None:
    """A normalizer or a grad_scale."""
    if value is None or isinstance(value, (float, int)):
        return value
    if not isinstance(value, Tensor):
        _number(name, value)
        # A NumPy scalar would do our arithmetic in its own narrow type.
        return float(value) if isinstance(value, Real) else value
    if value.numel() != 1:
        raise ValueError(f"{name} must have one element, got shape {list(value.shape)}")
    if value.is_cpu and not inputs.is_cpu:  # torch lets a CPU scalar meet any device
        value = value.to(inputs.device, non_blocking=True)
    tensor(name, value, TARGETS, inputs)
    return value


def scores(value: Any, inputs: Tensor) -> Tensor:
    tensor("inputs", inputs, FLOATS, inputs)
    tensor("scores", value, TARGETS, inputs)
    return value.detach()


def _index(name: str, value: Any) -> int:
    if type(value) is int:
        return value
    if isinstance(value, bool | Tensor) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an int, got {type(value).__name__}")
    return operator.index(value)


def _special_label(name: str, value: Any, classes: int) -> int:
    label = _index(name, value)
    if 0 <= label < classes:
        raise ValueError(f"{name} must not be a class (0 to {classes - 1}), got {label}")
    if not -(2**63) <= label < 2**63 - 1:
        raise ValueError(f"{name} must fit in 64 bits, got {label}")
    return label


def _result_dtype(reduction: str, inputs: Tensor, targets: Tensor) -> torch.dtype:
    dtype = inputs.dtype
    if reduction == "none":
        if targets.dtype.is_floating_point:
            dtype = torch.promote_types(dtype, targets.dtype)
        if inputs.is_meta or not torch.is_autocast_enabled(inputs.device.type):
            return dtype
    elif reduction not in ("sum", "mean"):
        raise ValueError(f"reduction must be 'none', 'sum' or 'mean', got {reduction!r}")
    return dtype if dtype == torch.float64 else torch.float32


def dense_call(
    loss: int, coefficients: Coefficients, reduction: str, operands: Operands, name: str
) -> Options:
    inputs, targets, _, weight, _ = operands
    tensor("inputs", inputs, FLOATS, inputs)
    tensor(name, targets, TARGETS, inputs)
    _shape(name, targets, inputs.shape, "the shape of inputs")
    _weight(weight, inputs, "inputs", inputs.shape)
    return Options(loss, coefficients, reduction, _result_dtype(reduction, inputs, targets))


def label_call(
    loss: int,
    coefficients: Coefficients,
    reduction: str,
    operands: Operands,
    class_dim: int,
    background_index: int | None,
    ignore_index: int | None,
) -> Options:
    inputs, labels, scores, weight, class_weight = operands
    tensor("inputs", inputs, FLOATS, inputs)
    tensor("labels", labels, INTEGERS, inputs)
    shape = tuple(inputs.shape)
    class_dim = _index("class_dim", class_dim)
    if not -len(shape) <= class_dim < len(shape):
        raise ValueError(f"class_dim must be an axis of inputs, {list(shape)}, got {class_dim}")
    class_dim %= len(shape)
    classes = shape[class_dim]
    if classes > MAX_CLASSES:
        raise ValueError(f"inputs may have at most {MAX_CLASSES} classes, got {classes}")
    anchors = shape[:class_dim] + shape[class_dim + 1 :]
    _shape("labels", labels, anchors, "the shape of inputs without class_dim")
    _weight(weight, inputs, "labels", labels.shape)
    if scores is not None:
        _shape("scores", scores, anchors, "the shape of labels")
    if class_weight is not None:
        tensor("class_weight", class_weight, WEIGHTS, inputs)
        _shape("class_weight", class_weight, (classes,), "one entry per class")

    if background_index is not None:
        background = _special_label("background_index", background_index, classes)
    elif classes == 1:
        raise ValueError(
            "background_index must be given when there is one class, because label 0 is the "
            "object. For a 0/1 mask, pass labels - 1 with background_index=-1, or use dense targets"
        )
    else:
        background = classes
    ignore = background
    if ignore_index is not None:
        ignore = _special_label("ignore_index", ignore_index, classes)
        if ignore == background:
            raise ValueError(
                f"ignore_index must differ from background_index, but both are {ignore}"
            )
    dtype = _result_dtype(reduction, inputs, labels)
    return Options(loss, coefficients, reduction, dtype, class_dim, background, ignore)

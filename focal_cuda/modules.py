"""An `nn.Module` for each loss. It takes the function's options when built, and its tensors, with
any options that change from step to step, when called."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor, nn

from . import functional


class _Loss(nn.Module):
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        signature = inspect.signature(type(self)._function)
        optional = [p for p in signature.parameters.values() if p.default is not p.empty]
        bound = signature.replace(parameters=optional).bind(*args, **kwargs)
        bound.apply_defaults()
        self._option_names = tuple(bound.arguments)
        for name, value in bound.arguments.items():
            # A scale works from any device as it is, and would overflow in model.half().
            is_scale = name in ("normalizer", "grad_scale")
            if isinstance(value, Tensor) and not isinstance(value, nn.Parameter) and not is_scale:
                # Follows the model's device, and leaves its state_dict as it was.
                self.register_buffer(name, value, persistent=False)
            else:
                setattr(self, name, value)

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._option_names}

    def forward(self, *tensors: Tensor, **options: Any) -> Tensor:
        return type(self)._function(*tensors, **{**self._options(), **options})

    def extra_repr(self) -> str:
        options = self._options().items()
        return ", ".join(f"{k}={v!r}" for k, v in options if not isinstance(v, Tensor | None))


class SigmoidFocalLoss(_Loss):
    """`sigmoid_focal_loss` as a module: call it with `(inputs, targets)`."""

    _function = functional.sigmoid_focal_loss


class SigmoidFocalLossWithLabels(_Loss):
    """`sigmoid_focal_loss_with_labels` as a module: call it with `(inputs, labels)`."""

    _function = functional.sigmoid_focal_loss_with_labels


class QualityFocalLoss(_Loss):
    """`quality_focal_loss` as a module: call it with `(inputs, labels, scores)`."""

    _function = functional.quality_focal_loss


class VarifocalLoss(_Loss):
    """`varifocal_loss` as a module: call it with `(inputs, labels, scores)`."""

    _function = functional.varifocal_loss


class GaussianFocalLoss(_Loss):
    """`gaussian_focal_loss` as a module: call it with `(inputs, heatmap)`."""

    _function = functional.gaussian_focal_loss

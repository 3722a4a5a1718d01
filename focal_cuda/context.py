"""What PyTorch is doing around a call. The questions that need its private API are all here."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

_PLAIN = (Tensor, torch.nn.Parameter)


# A context in which tensors are real, even during a trace.
outside_tracing = _disable_current_modes


def under_transform() -> bool:
    """Whether torch.func or forward-mode differentiation is active."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def backward_is_transformed(upstream: Tensor) -> bool:
    """Whether this backward must itself be differentiated or batched."""
    return (
        torch.is_grad_enabled()
        or under_transform()
        or torch._C._functorch.is_legacy_batchedtensor(upstream)
    )


def unobserved(*values: Any) -> bool:
    """Whether the dispatcher would go straight to the kernel: nothing traces or intercepts ops, and
    each tensor's memory holds its values."""
    if (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._is_tracing()
    ):
        return False
    for value in values:
        if type(value) in _PLAIN:
            if value.is_neg() or value._is_zerotensor():
                return False
        elif value is not None and isinstance(value, Tensor):
            return False
    return True


def readable_on_host(tensor: Tensor) -> bool:
    """Whether a branch on the tensor's values neither syncs nor breaks a trace."""
    return (
        not torch.compiler.is_compiling()
        and type(tensor) in _PLAIN
        and tensor.is_cpu
        and not torch._C._are_functorch_transforms_active()
        and torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is None
    )

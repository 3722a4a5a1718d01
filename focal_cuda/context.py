"""What PyTorch is doing around a call. The questions that need its private API are all here."""

import torch
from torch import Tensor
from torch.autograd import forward_ad

below_autograd = torch._C._AutoDispatchBelowAutograd


def under_transform() -> bool:
    """Whether torch.func or forward-mode differentiation is active."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def batched_backward(upstream: Tensor) -> bool:
    """Whether this backward serves `is_grads_batched` or a vectorised Jacobian."""
    return torch._C._functorch.is_legacy_batchedtensor(upstream)


def readable_on_host(tensor: Tensor) -> bool:
    """Whether a branch on the tensor's values neither syncs nor breaks a trace."""
    return (
        not torch.compiler.is_compiling()
        and type(tensor) in (Tensor, torch.nn.Parameter)
        and tensor.is_cpu
        and not torch._C._are_functorch_transforms_active()
        and torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is None
    )

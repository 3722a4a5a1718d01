"""What a step allocates, counted in allocations and bytes."""

import gc

import pytest
import torch
from problems import INDICES, LOSSES, labels, problem
from torch.utils.checkpoint import checkpoint

from bench.measure import allocations

with_labels = LOSSES["labels"]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def logit_sized(step, inputs):
    """Allocations of a quarter of the logits' bytes or more: a bool one-hot would count."""
    return sum(size >= inputs.nbytes // 4 for size in allocations(step, inputs.device.type))


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize(("grad_scale", "upstream"), [(1.0, 1.0), (1.0, 3.0), (None, 3.0)])
def test_the_gradient_is_the_only_large_allocation(device, name, dtype, grad_scale, upstream):
    function, tensors, options = problem(name, (2, 900, 80), dtype)
    x, *others = (each.to(device) for each in tensors)
    weight = torch.ones(1, 1, 1, device=device)[0].expand(others[0].shape)
    options |= {"reduction": "sum", "grad_scale": grad_scale, "weight": weight}
    x.requires_grad_()
    assert logit_sized(lambda: (function(x, *others, **options) * upstream).backward(), x) == 1
    with torch.no_grad():
        assert logit_sized(lambda: function(x, *others, **options), x) == 0


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_a_convolution_s_output_is_never_copied(device, memory_format):
    output = torch.randn(2, 9 * 80, 13, 19, device=device).contiguous(memory_format=memory_format)
    anchors = labels((2, 9, 13, 19), 80).to(device)
    output.requires_grad_()

    def step():
        with_labels(output.view(2, 9, 80, 13, 19), anchors, class_dim=2, **INDICES).backward()

    assert logit_sized(step, output) == 1
    assert output.grad.stride() == output.stride()


@pytest.fixture
def step_without_gc(device):
    x, anchors = (
        torch.randn(300, 80, device=device, requires_grad=True),
        labels((300,), 80).to(device),
    )
    gc.disable()
    yield x, lambda inputs=x: with_labels(inputs, anchors, **INDICES)
    gc.enable()


def test_a_dropped_loss_frees_its_gradient_at_once(device, step_without_gc):
    x, loss = step_without_gc
    sizes = allocations(loss, device)
    assert max(sizes) >= x.nbytes and sum(sizes) == 0


def test_two_thousand_steps_leave_nothing_behind(device, step_without_gc):
    x, loss = step_without_gc

    def train():
        for _ in range(2000):
            torch.autograd.grad(loss(), x)

    assert sum(allocations(train, device)) == 0
    objects = len(gc.get_objects())
    train()
    assert len(gc.get_objects()) - objects < 100


def test_checkpointing_drops_the_gradient(device, step_without_gc):
    x, loss = step_without_gc
    kept = []
    sizes = allocations(lambda: kept.append(checkpoint(loss, x, use_reentrant=False)), device)
    assert sum(sizes) < x.nbytes // 4

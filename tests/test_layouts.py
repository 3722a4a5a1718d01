"""Every way of holding the tensors gives the reference's result."""

from fractions import Fraction

import numpy as np
import pytest
import torch
from bounds import DTYPES, check
from hypothesis import given
from hypothesis import strategies as st
from problems import DENSE, LOSSES, logits, problem, unit_values

# A CUDA warp's tile is 1,024 16-bit logits, a vector 8, and a CPU block 1,024.
REGIMES = {
    "one row per logit": (2500, 1),
    "several rows per vector": (1100, 3),
    "rows of one vector": (300, 8),
    "rows that split vectors": (70, 91),
    "rows longer than a tile": (7, 2503),
    "more tiles than warps": (1300, 80),
    "aligned planes": (2, 19, 264),
    "planes at every alignment": (2, 21, 247),
    "planes with many groups of classes": (1, 301, 20),
    "planes smaller than a vector": (40, 5, 3),
}


@pytest.mark.parametrize("shape", REGIMES.values(), ids=REGIMES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("special", [0.01, 0.8])
@pytest.mark.parametrize("extras", ["plain", "weighted", "per logit"])
def test_labels_in_every_regime(kernel, shape, dtype, special, extras):
    function, tensors, options = problem("labels", shape, dtype, 1, special)
    if extras != "plain":
        options |= {"weight": unit_values(tensors[1].shape), "class_weight": torch.rand(shape[1])}
    if extras == "per logit":
        options |= {"reduction": "none", "upstream": torch.randn(shape)}
    check(kernel, function, *tensors, **options)


@pytest.mark.parametrize("varies", range(16), ids="{:04b}".format)
def test_a_dense_weight_broadcasts_along_any_axes(kernel, varies):
    shape = (3, 5, 7, 26)
    weight = (
        unit_values([size if varies >> axis & 1 else 1 for axis, size in enumerate(shape)]) + 0.5
    )
    targets = torch.rand(shape) < 0.3
    check(
        kernel,
        LOSSES["dense"],
        logits(shape, torch.float16),
        targets,
        weight=weight,
        reduction="sum",
    )


INTEGERS = [torch.int8, torch.int16, torch.int32, torch.int64]
UNSIGNED = [torch.uint8, torch.uint16, torch.uint32, torch.uint64]


@pytest.mark.parametrize("stored", [*DTYPES, torch.bool, *INTEGERS, *UNSIGNED], ids=str)
@pytest.mark.parametrize("dtype", DTYPES)
def test_any_dtype_of_targets_weights_and_scales(backend, dtype, stored):
    inputs, targets = logits(1100, dtype), torch.rand(1100).round().to(stored)
    weight = unit_values(1100).to(stored if stored in DTYPES else torch.bool)
    scale = torch.tensor([3]).to(stored)
    options = {"weight": weight, "normalizer": scale, "grad_scale": scale, "upstream": 3.0}
    check(backend, LOSSES["dense"], inputs, targets, reduction="sum", **options)


@pytest.mark.parametrize("stored", [*INTEGERS, *UNSIGNED], ids=str)
@pytest.mark.parametrize("class_dim", [0, 1])
def test_any_dtype_of_labels(backend, stored, class_dim):
    inputs, labels = logits((40, 40)), torch.randint(42, (40,))
    options = {"class_dim": class_dim, "ignore_index": 41}
    actual = backend.run(LOSSES["labels"], inputs, labels.to(stored), **options)
    assert all(
        map(torch.equal, actual, check(backend, LOSSES["labels"], inputs, labels, **options))
    )


def test_a_scalar_logit_and_a_single_anchor(backend):
    check(backend, LOSSES["dense"], torch.tensor(0.5), torch.tensor(1.0), reduction="none")
    check(backend, LOSSES["labels"], logits(5), torch.tensor(2), weight=torch.tensor(2.0))


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1), (3, 1, 0, 2)])
def test_the_gradient_keeps_the_memory_order(kernel, name, order):
    function, (inputs, *others), options = problem(name, (2, 5, 3, 4), class_dim=1)
    inputs = torch.empty_permuted(inputs.shape, order).copy_(inputs)
    before = inputs.clone()
    for reduction in ("sum", "none"):
        _, gradient = kernel.run(function, inputs, *others, reduction=reduction, **options)
        assert gradient.stride() == inputs.stride()
    assert torch.equal(inputs, before)


def disguise(draw, tensor):
    """The tensor in another memory order, with gaps, at an offset, or expanded from one slice."""
    if tensor.dim() == 0:
        return tensor
    order = draw(st.permutations(range(tensor.dim())))
    gap, offset = draw(st.sampled_from([1, 1, 2])), draw(st.sampled_from([0, 0, 1, 3]))
    strides = [gap * s for s in torch.empty_permuted(tensor.shape, order).stride()]
    storage = tensor.new_zeros(offset + gap * tensor.numel())
    held = storage.as_strided(tensor.shape, strides, offset).copy_(tensor)
    return (
        held.narrow(order[0], 0, 1).expand(tensor.shape) if draw(st.integers(0, 7)) == 7 else held
    )


@given(data=st.data())
def test_any_shape_strides_and_options(backend, data):
    draw = data.draw
    torch.manual_seed(draw(st.integers(0, 2**16)))
    name, dtype = draw(st.sampled_from(list(LOSSES))), draw(st.sampled_from(DTYPES))
    shape = [*draw(st.lists(st.integers(1, 5), max_size=2)), draw(st.integers(1, 130))]
    shape = draw(st.permutations([*shape, draw(st.integers(1, 19))]))
    class_dim = draw(st.integers(-len(shape), len(shape) - 1))
    function, tensors, options = problem(
        name, shape, dtype, class_dim, draw(st.sampled_from([0.02, 0.6]))
    )

    options["reduction"] = draw(st.sampled_from(["sum", "mean", "none"]))
    exponent = {"quality": "beta", "gaussian": "alpha"}.get(name, "gamma")
    options[exponent] = draw(st.sampled_from([2, 2, 1.5, 0]))
    options["normalizer"] = draw(st.sampled_from([None, 7, 0.3, torch.tensor(5)]))
    options["grad_scale"] = draw(st.sampled_from([1.0, 64.0, None, torch.tensor([64.0])]))
    options["upstream"] = draw(st.sampled_from([1.0, 64.0, -0.375]))
    if options["reduction"] == "none" and draw(st.booleans()):
        options["upstream"] = disguise(draw, torch.randn(shape).to(dtype))
    if draw(st.booleans()):
        sizes = [size if draw(st.booleans()) else 1 for size in tensors[1].shape]
        weight = unit_values(sizes[draw(st.integers(0, len(sizes))) :])
        options["weight"] = disguise(draw, weight.to(draw(st.sampled_from([*DTYPES, torch.bool]))))
    if name not in DENSE and draw(st.booleans()):
        options["class_weight"] = disguise(draw, unit_values(shape[class_dim]))
    if name == "labels":
        options["label_smoothing"] = draw(st.sampled_from([0, 0, 0.1]))
    soft = name not in ("labels", "gaussian") or options.get("label_smoothing")
    check(backend, function, *[disguise(draw, each) for each in tensors], soft=soft, **options)


@pytest.mark.parametrize("offset", [0, 1])
def test_a_bool_stored_as_255_is_true(backend, offset):
    """As in a mask from PIL."""
    inputs, mask = logits(2100, torch.float16), torch.rand(2100 + offset) < 0.5
    stored = (mask.to(torch.uint8) * 255).view(torch.bool)
    actual, expected = (
        backend.run(LOSSES["dense"], inputs, m[offset:], weight=m[offset:], reduction="sum")
        for m in (stored, mask)
    )
    assert all(map(torch.equal, actual, expected))


@pytest.mark.parametrize("number", [np.int32(30_000), np.float16(300), Fraction(7, 2)], ids=repr)
def test_any_kind_of_number_as_a_scale(backend, number):
    arguments = (LOSSES["dense"], torch.zeros(100_000), torch.zeros(100_000))
    actual, expected = (
        backend.run(*arguments, reduction="mean", normalizer=n, grad_scale=n)
        for n in (number, float(number))
    )
    assert all(map(torch.equal, actual, expected))

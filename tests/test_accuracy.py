"""Each backend against the fp64 reference, element by element."""

import math

import pytest
import torch
from bounds import DTYPES, assert_total, assert_within, check
from harness import REFERENCE
from problems import LOSSES, logits, unit_values

EXTREMES = [math.inf, -math.inf, math.nan, 3e38, -3e38, 1e30, -1e30, 1e4, -1e4, 0.0, -0.0, 1e-40]


def sweep(dtype, count=4096):
    """Every 16-bit value, or a sample across the range where the results are representable."""
    if dtype.itemsize == 2:
        return torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    reach = 110 if dtype == torch.float32 else 750
    spread = torch.linspace(-1, 1, count - len(EXTREMES), dtype=torch.float64) ** 3 * reach
    return torch.cat([spread, torch.tensor(EXTREMES, dtype=torch.float64)]).to(dtype)


def sample(dtype):
    values = sweep(dtype, 1024)
    return (
        values
        if len(values) == 1024
        else torch.cat([values[::61], torch.tensor(EXTREMES).to(dtype)])
    )


@pytest.mark.parametrize("gamma", [2, 0, 0.5, 5])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("reduction", ["none", "sum"])
@pytest.mark.parametrize("path", ["negative", "positive", "target 0", "target 1"])
def test_hard_labels(backend, path, reduction, dtype, gamma):
    inputs = sweep(dtype)
    options = {"gamma": gamma, "reduction": reduction}
    if path == "negative":
        check(
            backend,
            LOSSES["labels"],
            inputs.view(-1, 128),
            torch.tensor(128).expand(len(inputs) // 128),
            **options,
        )
    elif path == "positive":
        labels = torch.zeros(len(inputs), dtype=torch.int64)
        check(backend, LOSSES["labels"], inputs[:, None], labels, background_index=1, **options)
    else:
        targets = torch.full_like(inputs, int(path[-1]))
        targets[::512] = 1 - targets[::512]  # so that no backend can take its all-negative path
        check(backend, LOSSES["dense"], inputs, targets, **options)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[("dense", {"gamma": gamma}) for gamma in (2, 0, 0.3, 5)],
        *[("dense", {"alpha": alpha}) for alpha in (0, 1, -1)],
        *[("gaussian", {"alpha": a, "beta": b}) for a, b in ((2, 4), (2, 1), (0.5, 0.5), (0, 0))],
        *[("quality", {"beta": beta}) for beta in (2, 0, 0.5, 1)],
        *[
            ("varifocal", {"gamma": g, "detach_modulator": d})
            for g in (2, 0.5)
            for d in (False, True)
        ],
        ("varifocal", {"alpha": 0}),
        *[("labels", {"label_smoothing": 0.1, "gamma": gamma}) for gamma in (2, 0, 0.1)],
        *[("labels", {"alpha": alpha}) for alpha in (0, 1, -1)],
    ],
    ids=str,
)
def test_soft_targets_and_other_losses(backend, name, options, dtype):
    inputs = sample(dtype)[:, None].repeat(1, 4)
    values = unit_values(inputs.shape)
    values[:, 0], values[:, 1] = 0, 1
    if name in ("dense", "gaussian"):
        tensors = [inputs, values.to(dtype)]
    else:  # every logit meets every kind of score as a positive, and is a negative too
        tensors = [inputs[..., None].repeat(1, 1, 2), torch.zeros(inputs.shape, dtype=torch.int32)]
        tensors += [values] * (name != "labels")
    for reduction in ("none", "sum"):
        check(backend, LOSSES[name], *tensors, soft=True, reduction=reduction, **options)


@pytest.mark.parametrize("beta", [0, 0.5, 1, 2])
def test_a_score_that_equals_the_probability_has_no_slope(backend, beta):
    inputs, labels, scores = torch.zeros(1, 1).double(), torch.tensor([0]), torch.tensor([0.5])
    options = {"background_index": 1}
    loss, gradient = backend.run(LOSSES["quality"], inputs, labels, scores, beta, **options)
    assert loss.item() == pytest.approx(math.log(2) * (beta == 0), rel=1e-12, abs=0)
    assert gradient.item() == 0
    loss, gradient = backend.run(LOSSES["varifocal"], inputs, labels, scores, **options)
    assert (loss.item(), gradient.item()) == (pytest.approx(math.log(2) / 2, rel=1e-12), 0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("spread", [0.0, 1.5])  # equal terms round the same way every time
def test_a_large_sum(backend, dtype, spread):
    inputs = (torch.randn(6000, 91) * spread - 4.6).to(dtype)
    labels = torch.where(torch.rand(6000) < 0.002, 7, 91)
    exact = REFERENCE.call(LOSSES["labels"], inputs.double(), labels)
    assert_total(backend.call(LOSSES["labels"], inputs, labels).cpu(), exact, dtype)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_wide_losses_of_narrow_logits_have_wide_accuracy(backend, dtype):
    inputs, targets = logits(3000, dtype), torch.rand(3000).round()
    losses, _ = check(backend, LOSSES["dense"], inputs, targets, upstream=torch.randn(3000))
    assert losses.dtype == torch.float32
    losses = backend.call(LOSSES["dense"], inputs, targets.double())
    assert losses.dtype == torch.float64
    assert_within(losses.cpu(), REFERENCE.call(LOSSES["dense"], inputs.double(), targets))


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_same_call_gives_the_same_bits_with_any_number_of_threads(kernel, dtype, request):
    before = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    inputs, labels = logits((900, 91), dtype), torch.randint(92, (900,))
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        results.append(kernel.run(LOSSES["labels"], inputs, labels))
    assert all(map(torch.equal, *results))

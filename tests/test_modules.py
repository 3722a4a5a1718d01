"""The modules, the autograd function, the reference namespace and the prior."""

import copy
import pickle

import pytest
import torch
from problems import LOSSES, problem
from torch import nn

import focal_cuda

MODULES = {
    "dense": focal_cuda.SigmoidFocalLoss,
    "labels": focal_cuda.SigmoidFocalLossWithLabels,
    "quality": focal_cuda.QualityFocalLoss,
    "varifocal": focal_cuda.VarifocalLoss,
    "gaussian": focal_cuda.GaussianFocalLoss,
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_module_computes_what_its_function_does(name):
    function, tensors, options = problem(name, (9, 4))
    expected = function(*tensors, 0.5, reduction="mean", normalizer=3, **options)
    module = MODULES[name](0.5, reduction="mean", **options)
    for each in (module, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert torch.equal(each(*tensors, normalizer=3), expected)
    assert "reduction='mean'" in repr(module)
    reference = getattr(focal_cuda.reference, function.__name__)
    torch.testing.assert_close(
        reference(*tensors, 0.5, reduction="mean", normalizer=3, **options), expected
    )


def test_a_module_holds_its_options_as_attributes():
    _, tensors, options = problem("labels", (9, 4))
    weights = torch.rand(4)
    module = focal_cuda.SigmoidFocalLossWithLabels(class_weight=weights, **options).double()
    assert module.class_weight.dtype == torch.float64 and not module.state_dict()
    module.gamma = 1.5
    assert module(*tensors) == LOSSES["labels"](
        *tensors, gamma=1.5, class_weight=weights, **options
    )
    with pytest.raises(TypeError, match="gama"):
        focal_cuda.SigmoidFocalLoss(gama=2)


def test_the_autograd_function():
    x, t = torch.zeros(1, requires_grad=True), torch.zeros(1)
    assert issubclass(focal_cuda.SigmoidFocalLossFunction, torch.autograd.Function)
    focal_cuda.SigmoidFocalLossFunction.apply(x, t, 0.25, 2, "sum").backward()
    assert x.grad.item() == pytest.approx(0.223715, rel=2e-5)


@pytest.mark.parametrize("prior", [0.01, 0.5, 1e-6])
def test_the_prior_is_every_class_s_first_probability(prior):
    layer = nn.Conv2d(2, 5, 1)
    weight = layer.weight.clone()
    assert focal_cuda.init_prior_bias(layer, prior) is layer
    assert layer.bias.sigmoid().tolist() == pytest.approx([prior] * 5, rel=1e-5)
    assert torch.equal(layer.weight, weight) and layer.bias.requires_grad


@pytest.mark.parametrize(
    ("layer", "prior", "message"),
    [
        *[(nn.Linear(1, 1), prior, "prior must be") for prior in (0, 1, -0.1, float("nan"))],
        (nn.Linear(1, 1, bias=False), 0.01, "has no bias"),
        (nn.Sequential(nn.Linear(1, 1)), 0.01, "Sequential.*has no bias"),
        (nn.LazyLinear(1), 0.01, "lazy"),
    ],
)
def test_a_bad_prior_or_layer(layer, prior, message):
    with pytest.raises(ValueError, match=message):
        focal_cuda.init_prior_bias(layer, prior)


def test_a_half_model_keeps_its_normalizer():
    module = focal_cuda.SigmoidFocalLoss(reduction="sum", normalizer=torch.tensor(70_000.0)).half()
    loss = module(torch.zeros(1).half(), torch.zeros(1))
    assert loss.item() == pytest.approx(0.129965 / 70_000, rel=2e-4)

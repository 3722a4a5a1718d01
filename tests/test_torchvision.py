"""Against torchvision's own function and detectors."""

import copy
import pickle

import pytest
import torch
import torchvision
from harness import REFERENCE
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.models import detection

import focal_cuda
from focal_cuda.integrations.torchvision import fuse_loss

BUILDERS = [detection.retinanet_resnet50_fpn, detection.fcos_resnet50_fpn]


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * expected.abs().max().item())


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize(("alpha", "gamma"), [(0.25, 2), (-1, 2), (0.75, 0), (0.5, 1.5)])
@pytest.mark.parametrize("hard", [True, False])
def test_parity_where_torchvision_is_accurate(backend, reduction, alpha, gamma, hard):
    x, t = torch.rand(50, 7).double() * 16 - 8, torch.rand(50, 7).double()
    arguments = (x, t.round() if hard else t, alpha, gamma, reduction)

    def theirs(*args, backend):
        return torchvision.ops.sigmoid_focal_loss(*args)

    actual = backend.run(focal_cuda.sigmoid_focal_loss, *arguments)
    torch.testing.assert_close(actual, REFERENCE.run(theirs, *arguments), rtol=1e-8, atol=0)


def test_tensor_coefficients_and_target_gradients_as_in_torchvision():
    x, t = torch.randn(6, 3).double(), torch.rand(6, 3).double()
    t[0], t[1] = 0, 1
    tensors = [
        each.requires_grad_()
        for each in (x, t, torch.tensor(0.3).double(), torch.rand(3).double() + 1)
    ]
    ours, theirs = (
        f(*tensors, "sum")
        for f in (focal_cuda.sigmoid_focal_loss, torchvision.ops.sigmoid_focal_loss)
    )
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        torch.autograd.grad(ours, tensors), torch.autograd.grad(theirs, tensors)
    )


def annotations(boxes, size, device="cpu"):
    corners = torch.rand(boxes, 2) * size / 2
    boxes = torch.cat([corners, corners + (0.15 + torch.rand(boxes, 2) / 3) * size], 1)
    return {"boxes": boxes.to(device), "labels": torch.randint(91, (len(boxes),)).to(device)}


@pytest.mark.parametrize(
    ("device", "name"), [("cpu", "cpu"), pytest.param("cuda", "cuda", marks=pytest.mark.gpu)]
)
def test_a_real_retinanet_head(device, name):
    model = BUILDERS[0](weights_backbone=None).to(device)
    model.backbone.requires_grad_(False)
    head, targets, seen = model.head.classification_head, [annotations(12, 800, device)], {}

    def watch(targets, outputs, matches):
        seen.update(logits=outputs["cls_logits"], match=matches[0])
        return type(head).compute_loss(head, targets, outputs, matches)

    head.compute_loss = watch
    theirs = model([torch.rand(3, 800, 800, device=device)], targets)["classification"]
    logits, match = seen["logits"], seen["match"]
    assert logits.shape == (1, 120_087, 91) and {-2, -1, 0} <= set(match.tolist())
    labels = torch.where(match < 0, match, targets[0]["labels"][match.clamp(min=0)])[None]
    ours = focal_cuda.sigmoid_focal_loss_with_labels(
        logits,
        labels,
        background_index=-1,
        ignore_index=-2,
        normalizer=(labels >= 0).sum().clamp(min=1),
        backend=name,
    )
    assert_close(ours, theirs)
    with torch.backends.cudnn.flags(allow_tf32=False):
        gradients = [
            torch.autograd.grad(loss, [logits, *head.parameters()], retain_graph=True)
            for loss in (ours, theirs)
        ]
    for actual, expected in zip(*gradients, strict=True):
        assert_close(actual, expected)


@pytest.fixture(params=BUILDERS, scope="module")
def stock(request):
    torch.manual_seed(0)
    options = {"min_size": 128, "max_size": 128, "score_thresh": 0.0, "detections_per_img": 5}
    model = request.param(weights_backbone=None, **options)
    model.backbone.body.requires_grad_(False)
    return model


@pytest.mark.parametrize("boxes", [(3, 7), (0, 4, 2), (0, 0)])
def test_fuse_loss_keeps_losses_and_gradients(stock, boxes):
    images, targets = torch.rand(len(boxes), 3, 128, 128), [annotations(n, 128) for n in boxes]
    results = []
    for model in (fuse_loss(copy.deepcopy(stock)), stock):
        losses = model(images, targets)
        trained = [p for p in model.parameters() if p.requires_grad]
        results.append((losses, torch.autograd.grad(sum(losses.values()), trained)))
    (ours, our_gradients), (theirs, their_gradients) = results
    assert list(ours) == list(theirs)
    assert "FusedLoss" in ours["classification"].grad_fn.name()
    assert "FusedLoss" not in theirs["classification"].grad_fn.name()
    for actual, expected in zip(
        [*ours.values(), *our_gradients], [*theirs.values(), *their_gradients], strict=True
    ):
        assert_close(actual, expected)


@pytest.mark.parametrize("label", [-1, -2])
def test_a_negative_box_label_means_what_it_did(stock, label):
    images, targets = torch.rand(1, 3, 128, 128), [annotations(4, 128)]
    targets[0]["labels"][:2] = label
    with torch.no_grad():
        ours, theirs = (m(images, targets) for m in (fuse_loss(copy.deepcopy(stock)), stock))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=0)


def test_a_fused_model_copies_pickles_scripts_and_detects_as_before(stock):
    original, images = copy.deepcopy(stock), [torch.rand(3, 128, 128)]
    model = copy.deepcopy(stock)
    assert fuse_loss(fuse_loss(model), grad_scale=None) is model
    torch.testing.assert_close(model.state_dict(), original.state_dict(), rtol=0, atol=0)
    with torch.no_grad():
        expected = original.eval()(images)
        torch.testing.assert_close(model.eval()(images), expected, rtol=0, atol=0)
        torch.testing.assert_close(torch.jit.script(model)(images)[1], expected)
    for clone in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        loss = clone.train()(images, [annotations(2, 128)])["classification"]
        assert "FusedLoss" in loss.grad_fn.name() and loss.isfinite()


def test_the_classification_loss_is_one_call_with_no_sync(stock):
    model, ops = fuse_loss(copy.deepcopy(stock)), []
    is_retinanet = isinstance(model, detection.RetinaNet)
    outputs = {
        "cls_logits": torch.randn(2, 30, 91),
        "bbox_regression": torch.rand(2, 30, 4),
        "bbox_ctrness": torch.randn(2, 30, 1),
    }
    targets, matches = [annotations(3, 128)] * 2, list(torch.randint(-1, 3, (2, 30)))

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            masked = op.name().startswith("aten::index") and any(
                i.dtype == torch.bool for i in args[1]
            )
            ops.append("boolean gather" if masked else op.name())
            return op(*args, **kwargs or {})

    with Recorder():
        if is_retinanet:
            model.head.classification_head.compute_loss(targets, outputs, matches)
        else:
            model.head.compute_loss(
                targets, outputs, [torch.tensor([0.0, 0, 8, 8]).expand(30, 4)] * 2, matches
            )
    assert ops.count("focal_cuda::forward") == 1
    # FCOS's box losses pick their anchors once the classification loss is under way.
    checked = ops if is_retinanet else ops[: ops.index("focal_cuda::forward")]
    assert not {"boolean gather", "aten::_local_scalar_dense", "aten::nonzero"} & set(checked)


def test_other_models_and_other_losses_are_refused(stock):
    with pytest.raises(TypeError, match="RetinaNet or FCOS, got Linear"):
        fuse_loss(torch.nn.Linear(1, 1))
    model = copy.deepcopy(stock)
    head = model.head.classification_head if isinstance(model, detection.RetinaNet) else model.head
    head.__class__ = type("OwnHead", (type(head),), {"compute_loss": lambda *_: None})
    with pytest.raises(TypeError, match="OwnHead computes a loss of its own"):
        fuse_loss(model)
    assert "compute_loss" not in vars(head)

"""Runs the examples in docs/migration.md, and checks the claims that the page makes around them."""

import copy
import re
from pathlib import Path
from unittest import mock

import peer_formulas as peers
import pytest
import torch
from torch.testing import assert_close

import focal_cuda

PAGE = (Path(__file__).parents[1] / "docs" / "migration.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^### (.+?)\n(.*?)(?=^##|\Z)", PAGE, re.M | re.S))
TESTED = []

# Relative, element by element. float32 is for the libraries that cast to it: their own cross
# entropy is off by some 3e-5 at a logit of -4. In float64 the largest gap is mmdetection's epsilon.
RTOL = {torch.float32: 1e-4, torch.float64: 2e-7}

# One class is the case in which background_index has no default.
class_counts = pytest.mark.parametrize("K", [1, 7])


def python_blocks(text):
    return re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)


def example(section, index=0):
    """Gives a test one of the page's code blocks, as its argument `code`."""
    code = python_blocks(SECTIONS[section])[index]
    TESTED.append(code)
    return pytest.mark.parametrize("code", [code], ids=["page"])


def run(code, **names):
    names = {"torch": torch, "focal_cuda": focal_cuda, **names}
    exec(code, names)
    return names.get("loss")


def assert_same(ours, theirs, leaves):
    """The two losses agree, and so does every element of their gradients."""
    rtol = RTOL[leaves[0].dtype]
    assert_close(ours, theirs, rtol=rtol, atol=0)
    expected = torch.autograd.grad(theirs, leaves)
    assert all(gradient.any() for gradient in expected)
    assert_close(torch.autograd.grad(ours, leaves), expected, rtol=rtol, atol=0)


def assert_halves_agree(code, leaves=None, **names):
    before, after = code.split("# After\n")
    assert "focal_cuda" not in before and "focal_cuda" in after
    assert_same(run(after, **names), run(before, **names), leaves or [names["logits"]])


def draw_logits(*shape, dtype=torch.float64):
    return torch.empty(shape, dtype=dtype).uniform_(-4, 4).requires_grad_()


def draw_labels(low, high, *shape):
    """Holds every label from low to high, both included."""
    count = torch.Size(shape).numel()
    return (torch.randperm(count) % (high - low + 1) + low).view(shape)


def draw_fractions(*shape):
    """Scores or weights in [0, 1], a tenth at each end."""
    return draw_labels(0, 9, *shape).double() / 9


def draw_heatmap(peaks):
    heatmap = draw_fractions(2, 3, 8, 8)
    return heatmap if peaks else heatmap * 0.9


def test_every_example_on_the_page_has_a_test():
    assert sorted(TESTED) == sorted(python_blocks(PAGE))


def test_the_overview_links_to_every_section_with_an_example():
    anchors = {
        title.lower().replace(" ", "-") for title, text in SECTIONS.items() if python_blocks(text)
    }
    assert set(re.findall(r"\]\(#(.+?)\)", PAGE)) == anchors


# Against the libraries themselves


@example("torchvision")
@pytest.mark.parametrize("kind", ["hard", "soft", "no positives"])
def test_torchvision(code, kind):
    import torchvision

    soft = draw_fractions(50, 7)
    targets = {"hard": soft.round(), "soft": soft, "no positives": soft * 0}[kind]
    assert_halves_agree(
        code,
        torchvision=torchvision,
        logits=draw_logits(50, 7),
        targets=targets,
        num_pos=(targets == 1).sum(),
    )


@example("fvcore")
def test_fvcore(code):
    import fvcore.nn

    logits = draw_logits(50, 7, dtype=torch.float32)
    assert_halves_agree(code, fvcore=fvcore, logits=logits, targets=draw_labels(0, 1, 50, 7))


@example("detectron2")
@class_counts
def test_detectron2(code, K):
    import fvcore.nn

    logits, labels = draw_logits(2, 50, K, dtype=torch.float32), draw_labels(-1, K, 2, 50)
    assert_halves_agree(code, fvcore=fvcore, logits=logits, labels=labels, K=K, normalizer=93.5)


@example("effdet")
@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@class_counts
def test_effdet(code, K, smoothing, legacy):
    import effdet.loss

    config = effdet.get_efficientdet_config("efficientdet_d0")
    assert (config.gamma, config.label_smoothing, config.legacy_focal) == (1.5, 0, False)
    config.update(num_classes=K, label_smoothing=smoothing, legacy_focal=legacy)
    anchors, sizes = 3, [(6, 4), (3, 2)]
    levels = [draw_logits(2, anchors * K, *size, dtype=torch.float32) for size in sizes]
    assert_halves_agree(
        code,
        levels,
        effdet=effdet,
        config=config,
        cls_outputs=levels,
        cls_targets=[draw_labels(-2, K - 1, 2, *size, anchors) for size in sizes],
        box_outputs=[torch.zeros(2, anchors * 4, *size) for size in sizes],
        box_targets=[torch.zeros(2, *size, anchors * 4) for size in sizes],
        num_positives=torch.tensor([5.0, 2.0]),
    )


def test_effdet_smooths_by_default_when_its_loss_is_called_directly():
    from effdet.loss import new_focal_loss

    logits, labels = draw_logits(50, 7), draw_labels(0, 7, 50)
    theirs = new_focal_loss(logits, peers.is_class(logits, labels), 0.25, 2.0, 1.0).sum()
    ours = focal_cuda.sigmoid_focal_loss_with_labels(logits, labels, label_smoothing=0.01)
    assert_same(ours, theirs, [logits])


def test_smoothed_targets_are_not_label_smoothing():
    logits, labels = draw_logits(50, 7), draw_labels(0, 7, 50)
    targets = peers.is_class(logits, labels) * 0.9 + 0.05
    dense = focal_cuda.sigmoid_focal_loss(logits, targets, reduction="sum")
    smoothed = focal_cuda.sigmoid_focal_loss_with_labels(logits, labels, label_smoothing=0.1)
    assert abs(dense / smoothed - 1) > 0.01


def monai_batch():
    """Logits for three classes, and a label map in floats, as MONAI's loaders give it."""
    return draw_logits(2, 3, 4, 5, 6, dtype=torch.float32), draw_labels(0, 2, 2, 1, 4, 5, 6).float()


@example("MONAI", 0)
def test_monai_masks(code):
    import monai

    logits, _ = monai_batch()
    masks = draw_labels(0, 1, *logits.shape).float()
    assert_halves_agree(code, monai=monai, logits=logits, masks=masks)


@example("MONAI", 1)
@pytest.mark.parametrize("class_weight", [None, torch.tensor([0.2, 1.0, 3.0])])
def test_monai_label_map(code, class_weight):
    import monai

    logits, labels = monai_batch()
    assert_halves_agree(code, monai=monai, logits=logits, labels=labels, class_weight=class_weight)


def test_monai_sum_without_background():
    from monai.losses import FocalLoss

    logits, labels = monai_batch()
    theirs = FocalLoss(include_background=False, to_onehot_y=True, alpha=0.4, reduction="sum")
    ours = focal_cuda.sigmoid_focal_loss_with_labels(
        logits[:, 1:],
        labels[:, 0].long() - 1,
        alpha=0.4,
        class_dim=1,
        background_index=-1,
        normalizer=logits[0, 0].numel(),
    )
    assert_same(ours, theirs(logits, labels), [logits])


@pytest.mark.parametrize("ignored", [0, 255])
def test_monai_mean_with_ignore_index(ignored):
    from monai.losses import FocalLoss

    logits, labels = monai_batch()
    labels[:, :, 0] = ignored
    kept = labels[:, 0] != ignored
    ours = focal_cuda.sigmoid_focal_loss_with_labels(
        logits,
        labels[:, 0].long().where(kept, -1),
        alpha=-1,
        class_dim=1,
        ignore_index=-1,
        normalizer=kept.sum().clamp(min=1),
    )
    assert_same(ours, FocalLoss(to_onehot_y=True, ignore_index=ignored)(logits, labels), [logits])


def test_monai_differs_on_soft_targets():
    from monai.losses import FocalLoss

    logits, targets = torch.full((1, 1, 1), 2.0), torch.full((1, 1, 1), 0.8)
    ours = focal_cuda.sigmoid_focal_loss(logits, targets, alpha=-1, reduction="mean")
    assert abs(ours / FocalLoss()(logits, targets) - 1) > 0.1


@pytest.fixture
def patch(monkeypatch):
    """Runs an example that replaces a method, for one test. Returns a spy on our functions."""

    def apply(code, owner, method):
        monkeypatch.setattr(owner, method, getattr(owner, method))  # restores it afterwards
        spy = mock.Mock(wraps=focal_cuda)
        run(code, focal_cuda=spy)
        return spy

    return apply


def draw_boxes(*shape):
    """Centres and sizes. Some pairs overlap and some do not."""
    return torch.empty(*shape, 4, dtype=torch.float64).uniform_(0.2, 0.6)


def draw_objects(classes, *counts):
    return [{"class_labels": torch.randint(classes, (n,)), "boxes": draw_boxes(n)} for n in counts]


@example("Deformable DETR")
@class_counts
def test_deformable_detr_training_step(code, K, patch):
    from transformers import DeformableDetrConfig, DeformableDetrForObjectDetection, ResNetConfig
    from transformers.loss.loss_deformable_detr import DeformableDetrImageLoss

    backbone = ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage1", "stage2"]
    )
    config = DeformableDetrConfig(
        backbone_config=backbone,
        num_feature_levels=2,
        d_model=32,
        encoder_layers=1,
        decoder_layers=2,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
        num_queries=10,
        num_labels=K,
        focal_alpha=0.3,
        auxiliary_loss=True,
        disable_custom_kernels=True,
    )
    initial = DeformableDetrForObjectDetection(config).double().train()
    images, objects = torch.rand(3, 3, 32, 32, dtype=torch.float64), draw_objects(K, 3, 0, 2)

    def step():
        torch.manual_seed(1)  # dropout
        model = copy.deepcopy(initial)
        output = model(pixel_values=images, labels=objects)
        output.loss.backward()
        torch.optim.SGD(model.parameters(), lr=0.01).step()
        gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
        return output.loss, output.loss_dict, gradients, model.state_dict()

    theirs = step()
    spy = patch(code, DeformableDetrImageLoss, "loss_labels")
    ours = step()

    assert spy.sigmoid_focal_loss_with_labels.call_count == config.decoder_layers
    assert not torch.equal(ours[3]["class_embed.0.weight"], initial.class_embed[0].weight)
    # Some gradients, such as that of an attention key's bias, are 0 but for rounding.
    assert_close(ours, theirs, rtol=1e-9, atol=1e-12)


def test_the_models_that_share_deformable_detrs_loss():
    from transformers.loss.loss_utils import LOSS_MAPPING

    models = ["DeformableDetr", "ConditionalDetr", "DabDetr"]
    assert len({LOSS_MAPPING[f"{model}ForObjectDetection"] for model in models}) == 1


@example("Grounding DINO")
def test_grounding_dino(code, patch):
    from transformers import GroundingDinoConfig
    from transformers.loss import loss_grounding_dino as library

    config = GroundingDinoConfig(two_stage=False, focal_alpha=0.3)
    leaf = draw_logits(2, 10, 8, dtype=torch.float32)
    boxes, objects = draw_boxes(2, 10), draw_objects(2, 3, 2)
    text_mask = (torch.arange(8) < torch.tensor([6, 5])[:, None, None]).expand(2, 10, 8)
    phrases = torch.tensor([[0, 1, 1, 0, 0, 0, 0, 0], [0, 0, 0, 0, 1, 0, 0, 0]]).float()

    def losses():
        logits = leaf.masked_fill(~text_mask, -torch.inf)
        total, parts, _ = library.GroundingDinoForObjectDetectionLoss(
            logits, objects, "cpu", boxes, config, [phrases] * 2, text_mask
        )
        return total, parts["loss_ce"]

    _, theirs = losses()
    spy = patch(code, library.GroundingDinoImageLoss, "loss_labels")
    total, ours = losses()
    (upstream,) = torch.autograd.grad(total, ours)
    assert spy.sigmoid_focal_loss.call_args.kwargs["grad_scale"] == upstream
    assert_same(ours, theirs, [leaf])


@example("RT-DETR and D-FINE")
@pytest.mark.parametrize("model", ["RT-DETR", "D-FINE"])
@class_counts
def test_rt_detr(code, K, model, patch):
    from transformers import DFineConfig, RTDetrConfig
    from transformers.loss.loss_d_fine import DFineLoss
    from transformers.loss.loss_rt_detr import RTDetrLoss

    if model == "RT-DETR":
        criterion = RTDetrLoss(RTDetrConfig(num_labels=K))
    else:
        criterion = DFineLoss(DFineConfig(num_labels=K, focal_loss_alpha=0.6, focal_loss_gamma=1.5))
    outputs = {"logits": draw_logits(3, 10, K), "pred_boxes": draw_boxes(3, 10)}
    objects = draw_objects(K, 4, 0, 2)
    objects[0]["boxes"][0] = torch.tensor([0.95, 0.95, 0.02, 0.02])  # a positive whose score is 0

    theirs = criterion(outputs, objects)["loss_vfl"]
    spy = patch(code, RTDetrLoss, "loss_labels_vfl")
    assert_same(criterion(outputs, objects)["loss_vfl"], theirs, [outputs["logits"]])
    _, labels, scores, *_ = spy.varifocal_loss.call_args.args
    assert (scores[labels >= 0] == 0).any() and (scores > 0).any()


# Against formulas


@example("mmcv")
@class_counts
def test_mmcv(code, K):
    logits, labels = draw_logits(50, K), draw_labels(0, K, 50)
    assert_halves_agree(
        code, mmcv=peers.mmcv, logits=logits, labels=labels, K=K, alpha=0.3, gamma=1.5
    )


def test_mmcv_weight_goes_by_label():
    logits, labels, table = draw_logits(50, 7), draw_labels(0, 7, 50), torch.rand(8).double()
    theirs = peers.mmcv.ops.sigmoid_focal_loss(logits, labels, 2.0, 0.25, table, "sum")
    ours = focal_cuda.sigmoid_focal_loss_with_labels(logits, labels, weight=table[labels])
    assert_same(ours, theirs, [logits])


def assert_mmdetection_agrees(code, K):
    assert_halves_agree(
        code,
        mmdet=peers.mmdet,
        logits=draw_logits(200, K),
        labels=draw_labels(0, K, 200),
        scores=draw_fractions(200),
        label_weights=draw_fractions(200),
        avg_factor=13.0,
        K=K,
    )


@example("mmdetection")
@class_counts
def test_mmdetection_focal(code, K):
    assert_mmdetection_agrees(code, K)


@example("GFL in mmdetection")
@class_counts
def test_mmdetection_quality(code, K):
    assert_mmdetection_agrees(code, K)


@example("VarifocalNet in mmdetection")
@class_counts
def test_mmdetection_varifocal(code, K):
    assert_mmdetection_agrees(code, K)


def test_mmdetection_without_avg_factor():
    logits, labels = draw_logits(50, 7), draw_labels(0, 7, 50)
    scores, weight = draw_fractions(50), draw_fractions(50)
    assert_same(
        focal_cuda.sigmoid_focal_loss_with_labels(logits, labels, reduction="mean", weight=weight),
        peers.mmdet.models.FocalLoss()(logits, labels, weight),
        [logits],
    )
    assert_same(
        focal_cuda.quality_focal_loss(
            logits, labels, scores, weight=weight, normalizer=len(logits)
        ),
        peers.mmdet.models.QualityFocalLoss()(logits, (labels, scores), weight),
        [logits],
    )


@example("apex")
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("K", [11, 16])
def test_apex(code, K, smoothing):
    assert_halves_agree(
        code,
        apex=peers.apex,
        logits=draw_logits(2, 50, 16),
        labels=draw_labels(-2, K - 1, 2, 50),
        num_pos=torch.tensor([13.0]),
        K=K,
        alpha=0.3,
        gamma=1.5,
        smoothing=smoothing,
    )


@example("OpenPCDet")
@class_counts
def test_openpcdet(code, K):
    labels = draw_labels(-1, K, 3, 50)
    labels[1].clamp_(max=0)  # a scene with no object
    assert_halves_agree(code, pcdet=peers.pcdet, logits=draw_logits(3, 50, K), labels=labels, K=K)


@example("ultralytics")
@class_counts
def test_ultralytics(code, K):
    assert_halves_agree(
        code,
        ultralytics=peers.ultralytics,
        logits=draw_logits(2, 50, K),
        labels=draw_labels(0, K, 2, 50),
        scores=draw_fractions(2, 50),
        K=K,
    )


def test_detaching_divides_an_easy_negatives_gradient():
    logits = torch.full((1, 2), -15.0, requires_grad=True)
    labels, scores, gamma = torch.tensor([2]), torch.zeros(1), 1.5
    full = focal_cuda.varifocal_loss(logits, labels, scores, gamma=gamma)
    detached = focal_cuda.varifocal_loss(logits, labels, scores, gamma=gamma, detach_modulator=True)
    assert full == detached
    ratio = torch.autograd.grad(full, logits)[0] / torch.autograd.grad(detached, logits)[0]
    assert_close(ratio, torch.full((1, 2), 1 + gamma))


def centernet(logits, heatmap):
    return peers.centernet_focal()(peers.centernet_sigmoid(logits), heatmap)


@example("CenterNet")
@pytest.mark.parametrize("peaks", [True, False])
def test_centernet(code, peaks):
    heatmap = draw_heatmap(peaks)
    assert_halves_agree(
        code,
        FocalLoss=peers.centernet_focal,
        _sigmoid=peers.centernet_sigmoid,
        logits=torch.empty_like(heatmap).uniform_(-9.2, 9.2).requires_grad_(),
        heatmap=heatmap,
    )


def test_centernet_table_of_clamped_logits():
    rows = re.findall(r"^\| (-\d.*) \|$", SECTIONS["CenterNet"], re.M)
    assert len(rows) == 2
    for row in rows:
        logit, *printed = map(float, row.split("|"))
        x, found = torch.tensor([logit], dtype=torch.float64, requires_grad=True), []
        for function in centernet, focal_cuda.gaussian_focal_loss:
            loss = function(x, torch.ones_like(x))
            found += [loss.item(), torch.autograd.grad(loss, x)[0].item()]
        assert [round(value, 2) for value in found] == printed


def test_clamping_the_logits_restores_centernet():
    heatmap = draw_heatmap(peaks=True)
    logits = torch.empty_like(heatmap).uniform_(-20, 20).requires_grad_()
    (clamp,) = re.findall(r"`(logits\.clamp.*?)`", SECTIONS["CenterNet"])
    ours = focal_cuda.gaussian_focal_loss(
        eval(clamp, {"logits": logits}), heatmap, normalizer=(heatmap == 1).sum()
    )
    assert_same(ours, centernet(logits, heatmap), [logits])


@example("CenterNet in mmdetection")
def test_mmdetection_gaussian(code):
    heatmap = draw_heatmap(peaks=True)
    logits = draw_logits(*heatmap.shape)
    assert_halves_agree(code, mmdet=peers.mmdet, logits=logits, heatmap=heatmap, avg_factor=13.0)


def test_mmdetection_gaussian_weights():
    heatmap = draw_heatmap(peaks=True)
    logits = draw_logits(*heatmap.shape)
    theirs = peers.mmdet.models.GaussianFocalLoss(pos_weight=0.25, neg_weight=0.75)
    ours = focal_cuda.gaussian_focal_loss(
        logits, heatmap, reduction="mean", weight=torch.where(heatmap == 1, 0.25, 0.75)
    )
    assert_same(ours, theirs(logits.sigmoid(), heatmap), [logits])

"""Stand-ins for the libraries on the migration page that the tests cannot import.

Each has the library's argument order, defaults and conventions around a formula written here, and
shares no code with focal_cuda. mmcv, mmdetection, apex, OpenPCDet and CenterNet need a compiler or
are not on PyPI; ultralytics goes online and patches torch when it is imported.
"""

from types import SimpleNamespace

import torch
from torch.nn.functional import logsigmoid


def cross_entropy(x, target):
    return -target * logsigmoid(x) - (1 - target) * logsigmoid(-x)


def is_class(x, labels):
    return labels[..., None] == torch.arange(x.shape[-1])


def focal(x, positive, alpha, gamma, smoothing=0.0):
    return torch.where(
        positive,
        alpha * torch.sigmoid(-x) ** gamma * cross_entropy(x, 1 - smoothing / 2),
        (1 - alpha) * torch.sigmoid(x) ** gamma * cross_entropy(x, smoothing / 2),
    )


def varifocal(x, positive, q, alpha, gamma):
    return torch.where(positive, q, alpha * x.sigmoid() ** gamma) * cross_entropy(x, q)


def gaussian(p, heatmap, alpha, beta, eps):
    return -torch.where(
        heatmap == 1,
        (1 - p) ** alpha * torch.log(p + eps),
        (1 - heatmap) ** beta * p**alpha * torch.log(1 - p + eps),
    )


def mmcv_focal(x, labels, gamma=2.0, alpha=0.25, weight=None, reduction="mean", /):
    rows = focal(x, is_class(x, labels), alpha, gamma).sum(1)
    if weight is not None:
        rows = rows * weight[labels]
    return {"mean": rows.mean, "sum": rows.sum}[reduction]()


def mmdet_average(losses, avg_factor):
    return losses.mean() if avg_factor is None else losses.sum() / (avg_factor + 2**-23)


def mmdet_focal(*, gamma=2.0, alpha=0.25):
    def loss(x, labels, weight, avg_factor=None):
        losses = focal(x, is_class(x, labels), alpha, gamma)
        return mmdet_average(losses * weight[:, None], avg_factor)

    return loss


def mmdet_quality(*, beta=2.0):
    def loss(x, target, weight, avg_factor=None):
        labels, scores = target
        q = is_class(x, labels) * scores[:, None]
        rows = ((q - x.sigmoid()).abs() ** beta * cross_entropy(x, q)).sum(1)
        return mmdet_average(rows * weight, avg_factor)

    return loss


def mmdet_varifocal(*, alpha=0.75, gamma=2.0):
    def loss(x, q, *, avg_factor=None):
        return mmdet_average(varifocal(x, q > 0, q, alpha, gamma), avg_factor)

    return loss


def mmdet_gaussian(*, alpha=2.0, gamma=4.0, pos_weight=1.0, neg_weight=1.0):
    def loss(p, heatmap, *, avg_factor=None):
        weight = (heatmap == 1) * pos_weight + (heatmap != 1) * neg_weight
        return mmdet_average(gaussian(p, heatmap, alpha, gamma, 1e-12) * weight, avg_factor)

    return loss


def apex_focal(x, labels, num_pos, real_classes, alpha, gamma, smoothing=0.0):
    kept = labels != -2
    x, labels = x[kept][:, :real_classes], labels[kept]
    return focal(x, is_class(x, labels), alpha, gamma, smoothing).sum() / num_pos[0]


def pcdet_focal(gamma=2.0, alpha=0.25):
    return lambda x, one_hot, weights: focal(x, one_hot == 1, alpha, gamma) * weights[..., None]


def ultralytics_varifocal(gamma=2.0, alpha=0.75):
    return lambda x, q, one_hot: varifocal(x, one_hot == 1, q, alpha, gamma).sum() / x.shape[1]


def centernet_sigmoid(x):
    return x.sigmoid().clamp(1e-4, 1 - 1e-4)


def centernet_focal():
    return lambda p, heatmap: gaussian(p, heatmap, 2, 4, 0).sum() / max((heatmap == 1).sum(), 1)


def package(path, **members):
    """An object on which `path.member` can be looked up."""
    for name in reversed(path.split(".")):
        members = {name: SimpleNamespace(**members)}
    return SimpleNamespace(**members)


mmcv = package("ops", sigmoid_focal_loss=mmcv_focal)
mmdet = package(
    "models",
    FocalLoss=mmdet_focal,
    QualityFocalLoss=mmdet_quality,
    VarifocalLoss=mmdet_varifocal,
    GaussianFocalLoss=mmdet_gaussian,
)
apex = package("contrib.focal_loss.focal_loss", focal_loss=apex_focal)
pcdet = package("utils.loss_utils", SigmoidFocalClassificationLoss=pcdet_focal)
ultralytics = package("utils.loss", VarifocalLoss=ultralytics_varifocal)

"""The study's results as a Markdown table."""

from collections.abc import Iterable, Sequence
from statistics import mean, stdev

from study.protocol import Arm
from study.runner import Study


def results_table(study: Study, arms: Iterable[Arm]) -> str:
    """One row an arm, with the mean and the sample standard deviation over its seeds."""
    rows = ["| Arm | AP | AP50 | Box weight | Learning rate |", "|---|--:|--:|--:|--:|"]
    for arm in arms:
        settings = study.tune(arm)
        ap, ap50 = (_mean_and_spread(scores) for scores in zip(*study.test(arm), strict=True))
        rows.append(
            f"| {arm.name} | {ap} | {ap50} | {settings.box_weight:g} | {settings.learning_rate:g} |"
        )
    return "\n".join(rows)


def _mean_and_spread(values: Sequence[float]) -> str:
    return f"{mean(values):.1f} ± {stdev(values):.1f}"

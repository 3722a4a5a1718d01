"""The log of finished runs: one JSON line each, so that the study can stop and resume."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from detector.evaluation import AveragePrecision
from detector.scenes import Split
from detector.training import Settings

PUBLISHED_RESULTS = Path(__file__).with_name("results.jsonl")


@dataclass(frozen=True)
class Run:
    arm: str
    scored_on: Split
    settings: Settings


def read_results(path: Path) -> dict[Run, AveragePrecision]:
    results = {}
    for line in path.read_text().splitlines():
        record = json.loads(line)
        run = Run(record["arm"], record["scored_on"], Settings(**record["settings"]))
        results[run] = AveragePrecision(record["ap"], record["ap50"])
    return results


def append_result(path: Path, run: Run, precision: AveragePrecision) -> None:
    with path.open("a") as log:
        print(json.dumps(asdict(run) | precision._asdict()), file=log)

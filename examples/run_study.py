"""Compare focal loss with the older cures for class imbalance, and print the table of results."""

import argparse
from pathlib import Path

import torch
from study.protocol import ARMS, Protocol
from study.results import PUBLISHED_RESULTS
from study.runner import Study
from study.table import results_table
from tqdm import tqdm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--results",
        type=Path,
        default=PUBLISHED_RESULTS,
        help="the log of runs: those in it are not trained again (default: the published one)",
    )
    log = parser.parse_args().results
    log.parent.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)  # the rounding of convolutions depends on the number of threads
    print(results_table(Study(Protocol(), log), tqdm(ARMS, unit="arm")))


if __name__ == "__main__":
    main()

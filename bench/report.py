"""Rewrites the figures in the README and docs/performance.md from bench/results/."""

import json
import re
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from .measure import ROOT, Row

RESULTS = ROOT / "bench/results"
PAGES = [ROOT / "README.md", ROOT / "docs/performance.md"]
_GOALS = {6: "Labels, gamma 2", 4: "Dense targets, and the other losses", 2.5: "Every other path"}
_DTYPES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}


def _table(header: Sequence[str], rows: Iterable[Sequence[object]], texts: int = 1) -> str:
    """The first `texts` columns are aligned left."""
    rule = ["---"] * texts + ["--:"] * (len(header) - texts)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, rule, *rows))


def _digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def _speedup(row: Row, *peers: str) -> float:
    """Against the fastest of the peers that ran."""
    seconds = row["seconds"]
    return min(seconds[peer] for peer in peers if peer in seconds) / seconds["ours"]


def _over_compile(row: Row) -> float:
    return _speedup(row, "compile", "max-autotune")


def _case(rows: list[Row], name: str) -> Row:
    return next(row for row in rows if row["case"] == name)


def _shape(sizes: Sequence[int]) -> str:
    return " x ".join(f"{size:,}" for size in sizes)


def _machine(machine: dict[str, Any]) -> str:
    device = machine["gpu"] or "{cpu} ({instruction_set}), {threads} threads".format(**machine)
    return f"{device}, torch {machine['torch']}, on {machine['date']}."


def _losses(rows: list[Row]) -> str:
    peers = [p for p in ("triton", "apex", "mmcv") if any(p in row["seconds"] for row in rows)]
    eager = any("eager_seconds" in row for row in rows)
    header = ["Case", "Logits", "ms", "vs compile", "vs unfused", *[f"vs {p}" for p in peers]]
    header += ["GB/s", "Copy's GB/s", "Peak MB", "Unfused MB", *["Eager ms"] * eager]

    def cells(row: Row) -> list[str]:
        return [
            row["case"],
            f"{_DTYPES[row['dtype']]} {_shape(row['shape'])}",
            _digits(row["seconds"]["ours"] * 1e3),
            f"{_over_compile(row):.1f}x",
            f"{_speedup(row, 'unfused'):.1f}x",
            *[f"{_speedup(row, p):.1f}x" if p in row["seconds"] else "" for p in peers],
            *[f"{row[key]:,.1f}" for key in ("gb_per_s", "copy_gb_per_s")],
            *[f"{row['peak_bytes'][key] / 1e6:,.1f}" for key in ("ours", "unfused")],
            *([_digits(row["eager_seconds"]["ours"] * 1e3)] if eager else []),
        ]

    return _table(header, map(cells, rows), texts=2)


def _summary(rows: list[Row]) -> str:
    def line(name: str, group: list[Row], peer: str, goal: float) -> list[str]:
        ranked = sorted((_speedup(row, peer), row["case"]) for row in group)
        ends = [f"{ratio:.1f}x ({case})" for ratio, case in (ranked[0], ranked[-1])]
        return [name, peer, f"{goal}x", *ends]

    lines = [
        line(name, [row for row in rows if row["target"] == goal], "compile", goal)
        for goal, name in _GOALS.items()
    ]
    tiny = [row for row in rows if row["case"].startswith("64 logits")]
    lines.append(line("64 logits: the host's overhead", tiny, "unfused", 2))
    tenth, whole = (_case(rows, name) for name in ("a tenth of Objects365", "Objects365"))
    time, memory = (whole[key]["ours"] / tenth[key]["ours"] for key in ("seconds", "peak_bytes"))
    return (
        _table(["Paths", "Against", "Goal", "Worst", "Best"], lines, texts=5)
        + f"\n\nTen times the logits (Objects365) take {time:.1f}x the time and {memory:.1f}x the "
        "memory; the goal is 11x at most."
    )


def _detectors(rows: list[Row]) -> str:
    def change(row: Row, key: str, unit: float = 1, suffix: str = "") -> str:
        values = [row[key][when + suffix] * unit for when in ("before", "after")]
        return " → ".join(str(value) if key == "syncs" else _digits(value) for value in values)

    columns: dict[str, tuple[Any, ...]] = {
        "Loss, ms": ("loss_seconds", 1e3),
        "Loss under torch.compile, ms": ("loss_seconds", 1e3, ", compiled"),
        "Loss, bytes a logit (counted)": ("bytes_per_logit",),
        "Loss, host syncs (counted)": ("syncs",),
        "Whole step, ms": ("step_seconds", 1e3),
        "Whole step, peak MB": ("step_peak_bytes", 1e-6),
    }
    header = ["Before → after", *[f"{row['model']}, {_shape(row['logits'])}" for row in rows]]
    lines = [[name, *[change(row, *how) for row in rows]] for name, how in columns.items()]
    return _table(header, lines)


def _headline(cpu: dict[str, Any], detectors: list[Row]) -> str:
    loss = _case(cpu["rows"], "RetinaNet")
    worst = min(_over_compile(row) for row in cpu["rows"] if row["target"])
    time, memory = (
        1 - detectors[0][key]["after"] / detectors[0][key]["before"]
        for key in ("step_seconds", "step_peak_bytes")
    )
    return textwrap.fill(
        f"On {cpu['machine']['threads']} CPU cores ({cpu['machine']['cpu']}), forward and backward "
        f"on RetinaNet's fp32 logits are **{_over_compile(loss):.1f}x as fast as "
        f"`torch.compile`**. The worst timed case of 100,000 logits or more is {worst:.1f}x. "
        "The loss is only part of a detector: torchvision RetinaNet's **whole training step takes "
        f"{time:.0%} less time** there, and {memory:.0%} less memory at its peak.",
        width=100,
    )


def _machine_code(rows: list[Row]) -> str:
    """One line for the two 16-bit types, with the higher count."""
    worst: dict[tuple[str, str, str], Row] = {}
    for row in rows:
        key = row["backend"], row["case"], "fp32" if row["dtype"] == "fp32" else "16-bit"
        worst[key] = max(worst.get(key, row), row, key=lambda each: each["instructions"])
    lines = [
        [*key, row["instructions"], (row["budget"] or [""])[0], row["mufu"], row["half_rate"]]
        for key, row in worst.items()
    ]
    header = ["Kernel", "Path", "Logits", "Instructions", "Budget", "MUFU", "Half-rate"]
    return _table(header, lines, texts=3)


def _cold_tiles() -> str:
    classes = (3, 8, 80, 365, 1203)
    lines = [
        [f"{kernel}, {tile:,} logits", f"{share:.1%}"]
        + [f"{1 - (1 - share) ** (1 + (tile - 1) / k):.0%}" for k in classes]
        for kernel, tile in (("cuda", 1024), ("triton", 512))
        for share in (0.005, 0.2)
    ]
    return _table(["Tile", "Positive or ignored", *[f"K = {k}" for k in classes]], lines)


def _gpu(path: Path) -> str:
    result = json.loads(path.read_text()) if path.exists() else None
    if result is None or result["machine"]["gpu"] is None:
        return "The GPU kernels have not yet run on hardware, so there are no GPU timings."
    stages = result["stages"]
    outcomes = ", ".join(f"{name} {stage['status']}" for name, stage in stages.items())
    parts = [f"{_machine(result['machine'])} Stages: {outcomes}."]
    for name, table in (("losses", _losses), ("detector", _detectors)):
        if rows := stages.get(name, {}).get("rows"):
            parts.append(table(rows))
    return "\n\n".join(parts)


def blocks(results: Path = RESULTS) -> dict[str, str]:
    cpu, detector, code = (
        json.loads((results / f"{name}.json").read_text())
        for name in ("cpu", "detector", "machine-code")
    )
    return {
        "headline": _headline(cpu, detector["rows"]),
        "machine": _machine(cpu["machine"]),
        "summary": _summary(cpu["rows"]),
        "cpu": _losses(cpu["rows"]),
        "detector": _detectors(detector["rows"]),
        "gpu": _gpu(results / "gpu.json"),
        "machine-code": _machine_code(code["rows"]),
        "cold-tiles": _cold_tiles(),
    }


def fill(page: str, contents: dict[str, str]) -> str:
    """Replaces what lies between <!-- name --> and <!-- end -->."""
    return re.sub(
        r"<!-- ([\w-]+) -->\n.*?<!-- end -->",
        lambda match: f"<!-- {match[1]} -->\n{contents[match[1]]}\n<!-- end -->",
        page,
        flags=re.DOTALL,
    )


def draw_chart(rows: list[Row]) -> Figure:
    rows = sorted((row for row in rows if row["target"]), key=_over_compile)
    figure = Figure(figsize=(7, 1 + 0.17 * len(rows)), layout="constrained")
    axes, names = figure.subplots(), [row["case"] for row in rows]
    for peer, label in (("compile", "torch.compile"), ("unfused", "unfused PyTorch")):
        axes.plot([_speedup(row, peer) for row in rows], names, "o", label=f"against {label}")
    axes.set(xscale="log", xlim=(1, None), ylim=(-1, len(rows)))
    axes.set(xlabel="times as fast, forward + backward, on the CPU")
    axes.set_xticks(ticks := [1, 2, 5, 10, 20, 50, 100, 200], [f"{tick}x" for tick in ticks])
    axes.tick_params(axis="y", labelsize=8)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def main() -> None:
    contents = blocks()
    for page in PAGES:
        page.write_text(fill(page.read_text(encoding="utf-8"), contents), encoding="utf-8")
    rows = json.loads((RESULTS / "cpu.json").read_text())["rows"]
    draw_chart(rows).savefig(ROOT / "docs/figures/cpu-speed.png", dpi=100)


if __name__ == "__main__":
    main()

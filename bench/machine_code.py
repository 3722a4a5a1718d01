"""Counts instructions per logit in the sm_90 code that ships. These are counts, not timings."""

import argparse
import json
import re
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import _focal_cuda
import torch

import focal_cuda

from . import sass, triton_build

STORE, LOAD = r"STG\.E\S*\.128\S*", r"LDG\.E\S*\.128\S*"
LABEL, WEIGHT = r"LDG\.E\S*\.64\S*", r"LDG\.E(?:\.CONSTANT)?"
MARK, POSITIVE = r"ATOMS\.OR\S*", r"STG\.E\.U16\S*"
# Compares, selects, min/max, logic and shifts issue at half rate.
HALF_RATE = (
    "FSETP",
    "ISETP",
    "FSEL",
    "SEL",
    "FMNMX",
    "VIMNMX",
    "IMNMX",
    "LOP3",
    "SHF",
    "PRMT",
    "LEA",
)

# The template arguments as they are mangled, in the order of csrc/formulas.h and evaluator.cuh.
_TYPES = {"fp16": "NS_4HalfE", "bf16": "NS_8BFloat16E", "fp32": "f"}
_FORMULAS = [
    "HardPlain",
    "HardSquare",
    "HardPower",
    "Smoothed",
    "SoftPlain",
    "SoftSquare",
    "SoftPower",
    "GaussianSquare",
]


class Case(NamedTuple):
    name: str
    layout: str
    formula: str
    packs: int  # 16-byte stores per trip
    needs: dict[str, int]  # what else the trip does
    budget: tuple[int, int] | None  # instructions and MUFU per logit
    weighted: bool = False
    dtypes: tuple[str, ...] = ("fp16", "bf16")


# A trip is a tile of 1,024 16-bit logits per warp. Its labels take one load per lane for K >= 34
# (80 and 91 alike), 4 for K = 8 and 11 for K = 3, and as many again if one of them is special.
CUDA_CASES = [
    Case("rows, K >= 34", "Rows", "HardSquare", 4, {LABEL: 1}, (28, 3)),
    Case("rows, K = 8", "Rows", "HardSquare", 4, {LABEL: 4}, (28, 3)),
    Case("rows, cold: an ignored anchor", "Rows", "HardSquare", 4, {LABEL: 2, MARK: 1}, None),
    Case("rows, cold: a positive", "Rows", "HardSquare", 4, {LABEL: 2, MARK: 1, POSITIVE: 1}, None),
    Case("rows, K = 3", "Rows", "HardSquare", 4, {LABEL: 11}, (39, 4)),
    Case(
        "rows, K = 3, cold: a positive",
        "Rows",
        "HardSquare",
        4,
        {LABEL: 22, MARK: 1, POSITIVE: 1},
        None,
    ),
    Case("rows, gamma 0", "Rows", "HardPlain", 4, {LABEL: 1}, (39, 4)),
    Case("rows, any gamma", "Rows", "HardPower", 4, {LABEL: 1}, (39, 4)),
    Case("rows, anchor weights", "Rows", "HardSquare", 4, {LABEL: 1, WEIGHT: 8}, (39, 4), True),
    Case("rows, class weights", "Rows", "HardSquare", 4, {LABEL: 1, WEIGHT: 32}, (39, 4), True),
    Case("rows, label smoothing", "Rows", "Smoothed", 4, {LABEL: 1}, None),
    Case("planes, K = 8", "Planes", "HardSquare", 8, {LABEL: 8}, (39, 4)),
    Case("planes, any gamma", "Planes", "HardPower", 8, {LABEL: 8}, (39, 4)),
    Case("planes, weights", "Planes", "HardSquare", 8, {LABEL: 8, WEIGHT: 8}, (39, 4), True),
    Case("rows", "Rows", "HardSquare", 4, {LABEL: 1}, (45, 4), dtypes=("fp32",)),
    Case("planes", "Planes", "HardSquare", 8, {LABEL: 4}, (45, 4), dtypes=("fp32",)),
    Case("dense", "Dense", "SoftSquare", 2, {LOAD: 4}, (45, 4)),
    Case("dense, gamma 0", "Dense", "SoftPlain", 2, {LOAD: 4}, (45, 4)),
    Case("dense, any gamma", "Dense", "SoftPower", 2, {LOAD: 4}, None),
    Case("dense, Gaussian", "Dense", "GaussianSquare", 2, {LOAD: 4}, (45, 4)),
    Case("dense", "Dense", "SoftSquare", 2, {LOAD: 4}, None, dtypes=("fp32",)),
]
TRITON_CASES = [
    Case("rows, all background", "Rows", "HardSquare", 2, {LABEL: 1}, (32, 4)),
    Case("rows, other tiles", "Rows", "HardSquare", 2, {LABEL: 5}, (45, 4)),
]
_TORCH_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def _count(backend: str, case: Case, dtype: str, code: list[sass.Instruction]) -> dict[str, Any]:
    size = 4 if dtype == "fp32" else 8
    logits, evaluation = case.packs * size, rf"MUFU\.EX2(?:.*?MUFU\.EX2){{{size - 1}}}"
    evaluations = case.packs * (2 if case.formula.endswith(("Power", "Smoothed")) else 1)
    needs = {STORE: case.packs, LOAD: case.packs, evaluation: evaluations, **case.needs}
    trip = sass.cheapest_trip(code, needs)

    def per_logit(*prefixes: str) -> float:
        return round(sum(n for op, n in trip.items() if op.startswith(prefixes)) / logits, 1)

    return {
        "backend": backend,
        "case": case.name,
        "dtype": dtype,
        "instructions": per_logit(""),
        "mufu": per_logit("MUFU"),
        "half_rate": per_logit(*HALF_RATE),
        "budget": case.budget,
    }


def _faults(name: str, code: list[sass.Instruction], ptx: str) -> list[str]:
    faults = [f"{name} spills"] if any(i.opcode.startswith(("LDL", "STL")) for i in code) else []
    return faults + [f"{name} has no assertion"] * ("__assertfail" not in ptx)


def _cuda(rows: list[dict[str, Any]], faults: list[str]) -> None:
    kernels = sass.disassemble(_focal_cuda.__file__, "-arch", "sm_90")
    entries = re.split(r"\.entry (\w+)", sass.cuobjdump("-ptx", _focal_cuda.__file__))
    ptx = dict(zip(entries[1::2], entries[2::2], strict=True))
    for name, code in kernels.items():
        if "focal_loss_kernel" in name:
            faults += _faults(name, code, ptx[name])
    for case in CUDA_CASES:
        for dtype in case.dtypes:
            pattern = (
                rf"focal_loss_kernelI{_TYPES[dtype]}NS0_\d{case.layout}ELNS_7FormulaE"
                rf"{_FORMULAS.index(case.formula)}ELNS0_6ExtrasE{int(case.weighted)}E"
            )
            (code,) = [code for name, code in kernels.items() if re.search(pattern, name)]
            rows.append(_count("cuda", case, dtype, code))


def _triton(rows: list[dict[str, Any]], faults: list[str], dtype: str, classes: int) -> None:
    inputs = torch.zeros(1001, classes, dtype=_TORCH_DTYPES[dtype], requires_grad=True)
    labels = torch.zeros(1001, dtype=torch.int64)
    (kernel,) = triton_build.compile_launches(
        lambda name: focal_cuda.sigmoid_focal_loss_with_labels(
            inputs, labels, ignore_index=-1, backend=name
        ),
        "sm_90",
    )
    with tempfile.NamedTemporaryFile(suffix=".cubin", buffering=0) as cubin:
        cubin.write(kernel.asm["cubin"])
        (code,) = sass.disassemble(cubin.name).values()
    faults += _faults("the Triton kernel", code, kernel.asm["ptx"].split(".entry")[1])
    for case in TRITON_CASES:
        rows.append(
            _count("triton", case._replace(name=f"{case.name}, K = {classes}"), dtype, code)
        )


def report() -> dict[str, Any]:
    rows: list[dict[str, Any]] = []
    faults: list[str] = []
    _cuda(rows, faults)
    for dtype, classes in (("fp16", 80), ("bf16", 91)):
        _triton(rows, faults, dtype, classes)
    for row in rows:
        if row["budget"] and (
            row["instructions"] > row["budget"][0] or row["mufu"] > row["budget"][1]
        ):
            faults.append(f"over budget: {row}")
    return {"rows": rows, "faults": faults}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, help="also write the report to this JSON file")
    output = parser.parse_args().output
    result = report()
    for row in result["rows"]:
        counts = "{instructions:6} instructions{mufu:5} MUFU{half_rate:5} half-rate".format(**row)
        print(f"{row['backend']:7}{row['case']:32}{row['dtype']}{counts}  budget {row['budget']}")
    if output:
        output.write_text(json.dumps(result, indent=1) + "\n")
    sys.exit("\n".join(result["faults"]) or None)


if __name__ == "__main__":
    main()

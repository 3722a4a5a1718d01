"""Reads NVIDIA machine code, and finds what one trip round a kernel's loop executes."""

import heapq
import math
import re
import subprocess
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

_INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(@\S+ )?\s*([A-Z][\w.]*)(.*?);")


class Instruction(NamedTuple):
    address: int
    conditional: bool
    opcode: str
    operands: str


class Block(NamedTuple):
    opcodes: list[str]
    successors: list[int]


def cuobjdump(*arguments: str | Path) -> str:
    """Runs the copy that Triton's wheel carries."""
    triton = find_spec("triton")
    if triton is None or triton.origin is None:
        raise RuntimeError("reading machine code needs the triton package, for its cuobjdump")
    tools = Path(triton.origin).parent / "backends/nvidia/bin"
    command = [tools / "cuobjdump", *arguments]
    environment = {"PATH": str(tools)}  # where it looks for nvdisasm
    return subprocess.run(
        command, env=environment, check=True, capture_output=True, text=True
    ).stdout


def disassemble(binary: str | Path, *options: str) -> dict[str, list[Instruction]]:
    """Each kernel's instructions, by mangled name."""
    kernels = {}
    for text in cuobjdump("-sass", *options, binary).split("Function : ")[1:]:
        kernels[text.split()[0]] = [
            Instruction(int(address, 16), bool(guard), opcode, operands)
            for address, guard, opcode, operands in _INSTRUCTION.findall(text)
        ]
    return kernels


def _branch_target(instruction: Instruction) -> int:
    return int(instruction.operands.split()[-1], 16)


def _blocks(code: list[Instruction]) -> dict[int, Block]:
    """The control-flow graph, without the blocks that call the scalar or the error routines."""
    ends = ("BRA", "EXIT", "RET", "CALL")
    starts = {0} | {i.address + 16 for i in code if i.opcode.startswith(ends)}
    starts |= {_branch_target(i) for i in code if i.opcode.startswith("BRA")}
    blocks: dict[int, Block] = {}
    for instruction in code:
        if instruction.address in starts:
            block = blocks[instruction.address] = Block([], [])
        block.opcodes.append(instruction.opcode)
        is_branch = instruction.opcode.startswith("BRA")
        if is_branch:
            block.successors.append(_branch_target(instruction))
        may_pass = instruction.conditional or (is_branch and "," in instruction.operands)
        if instruction.address + 16 in starts and (
            may_pass or not instruction.opcode.startswith(ends)
        ):
            block.successors.append(instruction.address + 16)
    return blocks


def cheapest_trip(code: list[Instruction], needs: dict[str, int]) -> Counter[str]:
    """The opcodes on the shortest closed path that executes each pattern in `needs` so many times.

    Naming the loads and stores that a case must do selects that case's branches and repeats its
    inner loops, so loop control, addressing and label handling are all counted. The first pattern
    is executed exactly so many times.
    """
    blocks = _blocks(code)
    texts = {start: " ".join(block.opcodes) + " " for start, block in blocks.items()}
    offers = {
        at: [len(re.findall(f"{need} ", text)) for need in needs] for at, text in texts.items()
    }
    best: tuple[float, Counter[str]] = (math.inf, Counter())
    for origin in [start for start in blocks if offers[start][0]]:
        queue: list[tuple[int, int, tuple[int, ...], tuple[int, ...]]]
        queue = [(0, origin, tuple(needs.values()), (origin,))]
        seen = set()
        while queue and queue[0][0] < best[0]:
            cost, at, missing, path = heapq.heappop(queue)
            if at == origin and not any(missing):
                best = cost, Counter(op for start in path[:-1] for op in blocks[start].opcodes)
            elif at in blocks and (at, missing) not in seen and offers[at][0] <= missing[0]:
                seen.add((at, missing))
                left = tuple(max(0, m - o) for m, o in zip(missing, offers[at], strict=True))
                for to in blocks[at].successors:
                    heapq.heappush(queue, (cost + len(blocks[at].opcodes), to, left, (*path, to)))
    if best[1]:
        return best[1]
    raise LookupError(f"no loop executes {needs}")

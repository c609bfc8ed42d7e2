"""The hot loop of an x86-64 library, from objdump's disassembly.

Nothing is run, so the hot loop is a judgement: of the innermost loops that the entry point can reach,
the one that does the most arithmetic in one pass.
"""

from __future__ import annotations

import re
from collections import Counter
from functools import cache, cached_property, lru_cache
from itertools import pairwise, starmap

from ..protocol.devices import Figures
from .loops import Loop, find_loops, reachable, reverse

_INSTRUCTION = re.compile(
    r"^ +([0-9a-f]+):\t(?:(?:cs|ds|data16|bnd|notrack|repz|lock|\{\w+\}) )*(\S+) *(.*)", re.M
)
_FUNCTION = re.compile(r"^0*([0-9a-f]+) <(.+)>:$", re.M)
_KINDS = {
    "fma": re.compile(r"vfn?m(add|sub)|vp(madd|dp)|pmadd|vdpbf16|tdp"),
    "multiply": re.compile(r"v?mul[ps][sdh]"),
    "integer_multiply": re.compile(r"v?pmul"),
    "divide": re.compile(r"v?(div|sqrt)[ps][sdh]|i?div"),
    "add": re.compile(r"v?h?(add|sub)[ps][sdh]|v?p(add|sub)"),
    "other": re.compile(
        r"v?(min|max|cmp\w*|rcp\d*|rsqrt\d*)[ps][sdh]|v?p(min|max|cmp|avg|sad|s[lr][la]|and|x?or)"
    ),
    "integer": re.compile(r"imul|mul|xor|ro[lr]|sh[lr]|sar|popcnt|crc32"),
}
_WORK = {"fma": 4, "multiply": 3, "integer_multiply": 3, "divide": 3, "add": 1, "other": 1, "integer": 0.5}
"""For each lane. Products count for more, so that a loop that only adds up their results weighs less."""
_MOVE_WORK = 0.05
_OUTER_LOOP_SHARE = 0.25
_MEMORY = re.compile(r"\((%\w+)?(,[^)]*)?\)")
_LEAVING = frozenset(("jmp", "jmpq", "ret", "retq", "ud2", "hlt", "int3", "call", "callq"))
_NO_RETURN = re.compile(r"<(__stack_chk_fail|__assert_fail|abort|_?exit|__cxa_throw|_Unwind_Resume)@")
_LOOK_BACK = 2_000


@cache
def _kind(mnemonic: str) -> str:
    return next((kind for kind, pattern in _KINDS.items() if pattern.match(mnemonic)), "")


def _ends_path(mnemonic: str, operands: str) -> bool:
    return mnemonic in _LEAVING and (mnemonic[0] != "c" or bool(_NO_RETURN.search(operands)))


@lru_cache(maxsize=16_384)
def _work(mnemonic: str, operands: str) -> tuple[float, int]:
    """How much arithmetic an instruction does, and its vector's width in bits, which is 0 for a scalar."""
    if "mm" not in operands or _is_scalar(mnemonic):
        bits = 0
    else:
        bits = 512 if "%zmm" in operands or "%tmm" in operands else 256 if "%ymm" in operands else 128
    if not (kind := _kind(mnemonic)):
        for_a_lane = _MOVE_WORK if "mov" in mnemonic and "(" in operands else 0
    else:
        clears = "xor" in mnemonic and len(set(operands.split(","))) == 1
        for_a_lane = 0 if clears else _WORK[kind]
    return for_a_lane * (bits // 32 or 1), bits


@cache
def _is_scalar(mnemonic: str) -> bool:
    return bool(re.match(r"(?!v?p|vbroadcast).*s[sdh]$|v?mov[dq]$", mnemonic))


class Disassembly:
    def __init__(self, text: str, functions: list[str], harness: str) -> None:
        """Only the `functions` of `text` count. `harness` is the symbol of our own timing loop."""
        self._code: list[tuple[str, str, str]] = []
        self._entries = set()
        for function in functions:
            self._entries.add(len(self._code))
            self._code += _INSTRUCTION.findall(function)
        positions = {address: at for at, (address, _, _) in enumerate(self._code)}
        self._functions = {positions[at]: name for at, name in _FUNCTION.findall(text) if at in positions}
        self._entries.update(self._functions)
        self._harness = harness
        self._targets: dict[int, int] = {}
        starts = {0, len(self._code), *self._entries}
        for at, (_, mnemonic, operands) in enumerate(self._code):
            if mnemonic[0] == "j" or (mnemonic in _LEAVING and _ends_path(mnemonic, operands)):
                starts.add(at + 1)
                if (target := positions.get(operands.partition(" ")[0])) is not None:
                    self._targets[at] = target
                    starts.add(target)
        self._ends = dict(pairwise(sorted(starts)))
        self._graph = {start: self._successors(end) for start, end in self._ends.items()}

    def facts(self) -> Figures:
        """Empty if the kernel has no loop."""
        if not self._hot:
            return {}
        code = [self._code[at][1:] for at in self._hot]
        kinds = Counter(_kind(mnemonic) for mnemonic, _ in code)
        by_width = dict.fromkeys((0, 128, 256, 512), 0.0)
        for work, bits in starmap(_work, code):
            by_width[bits] += work
        slots, arrays = self._stack_traffic(code)
        return {
            "loop_instructions": len(code),
            "vector_bits": max(by_width, key=by_width.__getitem__),
            "fused_multiply_adds": kinds["fma"],
            "unfused_multiply_adds": min(kinds["multiply"], kinds["add"]),
            "divisions": kinds["divide"],
            "calls": sum(mnemonic.startswith("call") for mnemonic, _ in code),
            "stack_accesses": slots,
            "local_array_accesses": arrays,
        }

    def listings(self) -> dict[str, str]:
        """With labels for addresses, so that two builds differ only where their code does."""
        shown, name = [], ""
        for at in range(len(self._code)):
            name = self._functions.get(at, name)
            if name != self._harness and not re.search(r"tm_clones|__do_global|frame_dummy", name):
                shown.append(at)
        return {"hot_loop": self._listing(self._hot), "assembly": self._listing(shown)}

    def _listing(self, positions: list[int]) -> str:
        targets = sorted({self._targets[at] for at in positions if at in self._targets})
        labels = {target: f".L{number}" for number, target in enumerate(targets, 1)}
        lines = []
        for at in positions:
            _, mnemonic, operands = self._code[at]
            lines += [f"{names[at]}:" for names in (self._functions, labels) if at in names]
            if at in self._targets:
                operands = self._functions.get(self._targets[at], labels[self._targets[at]])
            operands = re.sub(r"^[0-9a-f]+ <(.*)>$", r"\1", re.sub(r" *#.*", "", operands))
            if not mnemonic.startswith("nop"):
                lines.append(
                    f"    {mnemonic:<14} {re.sub(r'-?0x[0-9a-f]+(?=.%rip)', 'data', operands)}".rstrip()
                )
        return "\n".join(lines)

    def _successors(self, end: int) -> list[int]:
        successors = [self._targets[end - 1]] if end - 1 in self._targets else []
        falls_through = end < len(self._code) and not _ends_path(*self._code[end - 1][1:])
        return [*successors, end] if falls_through and end not in self._entries else successors

    @cached_property
    def _hot(self) -> list[int]:
        """The positions of the hot loop's instructions."""
        entries = [at for at, name in self._functions.items() if name.partition("@")[0] == self._harness]
        ours = reachable(self._graph, [at for at in entries if "-0x" not in self._functions[at]])
        loops = [loop for loop in find_loops(self._graph) if loop.blocks and loop.blocks[0] not in ours]
        return self._instructions(max(loops, key=self._weight)) if loops else []

    def _instructions(self, loop: Loop) -> list[int]:
        return [at for block in loop.blocks for at in range(block, self._ends[block])]

    def _weight(self, loop: Loop) -> float:
        work = sum(_work(*self._code[at][1:])[0] for at in self._instructions(loop))
        return work * (1 + loop.depth / 4) * (1 if loop.innermost else _OUTER_LOOP_SHARE)

    def _stack_traffic(self, code: list[tuple[str, str]]) -> tuple[int, int]:
        """Accesses to fixed places in the frame, which is where spills go, and those to arrays in it."""
        accesses = Counter(
            (found[1], bool(found[2]))
            for mnemonic, operands in code
            if not mnemonic.startswith(("lea", "nop", "prefetch")) and (found := _MEMORY.search(operands))
        )
        frame = {"%rsp", "%rbp"} if self._has_frame_pointer() else {"%rsp"}
        slots = sum(count for (base, indexed), count in accesses.items() if base in frame and not indexed)
        in_frame = {
            base for base, _ in accesses if base in frame or (base and self._points_into(base, frame))
        }
        return slots, sum(count for (base, _), count in accesses.items() if base in in_frame) - slots

    def _has_frame_pointer(self) -> bool:
        """Otherwise %rbp is a register like any other."""
        return any(
            self._code[at][1:] == ("mov", "%rsp,%rbp")
            # Once the frame has been made, this would be the address of a local array.
            and not any(operands.endswith(",%rsp") for _, _, operands in self._code[block:at])
            for block in reachable(reverse(self._graph), self._hot[:1])
            for at in range(block, self._ends[block])
        )

    def _points_into(self, register: str, frame: set[str]) -> bool:
        """Follows the register back through the code before the loop, to where its value came from."""
        for _, mnemonic, operands in reversed(self._code[max(0, self._hot[0] - _LOOK_BACK) : self._hot[0]]):
            source, _, destination = operands.rpartition(",")
            if mnemonic.startswith("push") and operands in ("%rbp", "%rbx"):
                return False  # The function's prologue.
            if mnemonic.startswith("call") and register == "%rax":
                if "<mem" not in operands:
                    return False
                register = "%rdi"  # memset and memcpy return their first argument.
            elif _whole(destination) == register and not mnemonic.startswith(("add", "sub", "cmp", "test")):
                base = _MEMORY.search(source) if mnemonic == "lea" else None
                register = (base[1] or "") if base else source if mnemonic == "mov" else ""
                if register in frame or not re.fullmatch(r"%r\w+", register):
                    return register in frame
        return False


def _whole(register: str) -> str:
    """%rax for %eax, and %r8 for %r8d."""
    return "%r" + register[2:] if register.startswith("%e") else register.rstrip("d")

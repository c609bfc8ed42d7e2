"""Bandwidths from the output of `nccl-tests` or `rccl-tests`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from tuner.errors import InputError
from tuner.files.text import decode_text

MAX_LOG_BYTES = 64 * 1024**2
LARGE_MESSAGE = 2**26
"""Smaller messages measure latency more than bandwidth."""
_RINGS = ("all_reduce", "all_gather", "reduce_scatter")
_START = re.compile(r"#\s*nThread \d")
_TEST = re.compile(r"Collective test starting: (\w+?)_perf")
_RANK = re.compile(r"#\s*Rank\s+(\d{1,7}) .{0,40}?Pid\s+\d+ on\s+(\S+)")
_NUMBER = r"\d{1,20}(?:\.\d{1,9})?(?:e[+-]?\d{1,2})?"
# Size, count and type; the operation and root that most tests have; then twice over, out of place and
# in place: time, algorithm bandwidth, bus bandwidth and errors.
_RESULT = rf"{_NUMBER} {_NUMBER} ({_NUMBER}) \S+"
_ROW = re.compile(
    rf"(?<![\w.])(\d{{1,20}}) \d{{1,20}} [a-z]\w* (?:[a-z]+ )?(?:-?\d{{1,7}} )?{_RESULT} {_RESULT}"
)


@dataclass
class _Run:
    test: str
    hosts: dict[int, str] = field(default_factory=dict)
    bus_gbs: dict[int, float] = field(default_factory=dict)
    """By the message's bytes."""


def read_nccl_tests(data: bytes, name: str, nvlink_domain: int = 0) -> tuple[dict[str, float], list[str]]:
    """`link_gbs`, `network_gbs` or both, from the widest run of each kind, and a note on each.

    The file may hold several runs. One counts for the link if it has one host, or fits an NVLink domain.
    """
    if len(data) > MAX_LOG_BYTES:
        raise InputError(f"{name}: the file is larger than {MAX_LOG_BYTES >> 20} MiB")
    runs = [run for run in _runs(decode_text(data, name)) if any(run.bus_gbs.values())]
    if not runs:
        raise InputError(
            f"{name}: there is no row with a bus bandwidth, as all_reduce_perf prints on several GPUs"
        )
    rings = [run for run in runs if run.test in ("", *_RINGS)]
    if not rings:
        raise InputError(f"{name}: this is {runs[0].test}_perf's output; give that of all_reduce_perf")
    figures, notes = {}, {}
    for run in sorted(rings, key=lambda run: (len(run.hosts), run.test == _RINGS[0])):
        if not run.hosts:
            raise InputError(
                f'{name}: the lines "# Rank ... on HOST" are missing, which say what was measured'
            )
        ranks, hosts = max(run.hosts) + 1, len(set(run.hosts.values()))
        spec = "link_gbs" if hosts == 1 or ranks <= nvlink_domain else "network_gbs"
        size = max(size for size, rate in run.bus_gbs.items() if rate)
        figures[spec] = run.bus_gbs[size]
        notes[spec] = (
            f"{name}: {spec} is {figures[spec]:g}, from {ranks:,} GPUs on {hosts:,} host{'s' * (hosts > 1)}."
            + f" Its largest message has only {size:,} bytes: use -e 8G." * (size < LARGE_MESSAGE)
        )
    others = sorted({f"{run.test}_perf" for run in runs if run.test not in ("", *_RINGS)})
    return figures, [*notes.values(), *[f"{name}: not used: {', '.join(others)}."] * bool(others)]


def read_all_nccl_tests(
    files: Iterable[tuple[bytes, str]], nvlink_domain: int = 0
) -> tuple[dict[str, float], list[str]]:
    """As `read_nccl_tests`, of each file's content and name."""
    measured: dict[str, float] = {}
    notes = []
    for data, name in files:
        figures, said = read_nccl_tests(data, name, nvlink_domain)
        if repeated := sorted(measured.keys() & figures.keys()):
            raise InputError(f"{name}: an earlier file has given {repeated[0]}; give one file for it")
        measured |= figures
        notes += said
    return measured, notes


def _runs(text: str) -> list[_Run]:
    runs = [_Run("")]
    for whole_line in text.splitlines():
        line = " ".join(whole_line[:400].split())
        test = _TEST.search(line)
        if (test or _START.search(line)) and (runs[-1].hosts or runs[-1].bus_gbs):
            runs.append(_Run(""))
        if test:
            runs[-1].test = test[1]
        elif rank := _RANK.search(line):
            runs[-1].hosts[int(rank[1])] = rank[2]
        elif row := _ROW.search(line):
            runs[-1].bus_gbs[int(row[1])] = max(float(row[2]), float(row[3]))
    return runs

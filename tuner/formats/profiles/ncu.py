"""The output of `ncu --csv`: the details page, the raw page, or a summary for each kernel."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from tuner.errors import InputError
from tuner.files.packing import unpack
from tuner.files.text import decode_text
from tuner.messages import quote

from .ncu_metrics import TOTALS, Metrics

MAX_BYTES = 64 * 1024**2
_HEADER = re.compile(r'(?:^|[,;\t]) *"? *Kernel Name *"? *(?=[,;\t\r\n])', re.M | re.I)
_COLUMNS = {
    name.casefold(): name
    for name in (
        *("ID", "Process ID", "Kernel Name", "Grid Size", "Block Size", "Invocations"),
        *("Metric Name", "Metric Unit", "Metric Value", "Rule Name", "Rule Type", "Rule Description"),
    )
} | {"average": "Metric Value"}

_PREFIXES = {"n": 1e-9, "u": 1e-6, "µ": 1e-6, "m": 1e-3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_UNIT = re.compile(r"([nuµmKMGT])(?:s|second|byte|hz|cycle)")
_DECIMAL_COMMA = re.compile(r"[\d.]+,\d{1,2}|\d+(\.\d{3}){2,}")
_LABEL_AND_NAME = re.compile(r".* \((\w+__[\w.]+)\)")
_REPORT_MAGIC = b"NVR\0"
_AS_TEXT = re.compile(r"^ +Section: .+\n +-{10}|Context \d+, Stream \d+", re.M)


@dataclass
class ProfiledKernel:
    """The launches of one kernel with one grid and block."""

    name: str
    calls: int
    counters: dict[str, float]
    """Of one launch, on average. Shares are from 0 to 1."""
    precision: str = ""
    """That of most of its FLOPs."""
    rules: list[str] = field(default_factory=list)
    """Nsight Compute's own advice."""


def is_ncu(start: str) -> bool:
    """Whether a file that starts so came from ncu, as CSV or not."""
    return bool(
        "==PROF==" in start
        or _AS_TEXT.search(start[:20_000])
        or (_HEADER.search(start) and ("metric name" in start.casefold() or "__" in start[:20_000]))
    )


def refuse_report(data: bytes, name: str) -> None:
    if data.startswith(_REPORT_MAGIC):
        raise InputError(
            f"{name}: this is Nsight Compute's binary report; "
            "convert it with ncu --import REPORT --page raw --csv > profile.csv"
        )


def read_ncu(data: bytes, name: str) -> list[ProfiledKernel]:
    """In the order of their first launch."""
    refuse_report(data, name)
    text = decode_text(unpack(data, name, MAX_BYTES), name)
    rows = list(_rows(text, name))
    comma = any(_DECIMAL_COMMA.fullmatch(row["Metric Value"]) for _, row in rows)
    values: dict[tuple[str, ...], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    launches: dict[tuple[str, ...], dict[object, int]] = defaultdict(dict)
    rules: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for line, row in rows:
        kernel = row["Kernel Name"], row.get("Grid Size", ""), row.get("Block Size", "")
        calls = _number(row.get("Invocations", "1"), comma, f"{name}, line {line}") or 1
        launches[kernel][row.get("Process ID"), row.get("ID")] = int(calls)
        if row.get("Rule Type") in ("OPT", "WRN") and row.get("Rule Description"):
            rules[kernel].setdefault(row.get("Rule Name", ""), row["Rule Description"])
        if (value := _number(row["Metric Value"], comma, f"{name}, line {line}")) is not None:
            labelled = _LABEL_AND_NAME.fullmatch(row["Metric Name"])
            metric, unit = labelled[1] if labelled else row["Metric Name"], row["Metric Unit"]
            # The details page has this label twice: as a share of the peak, and as a rate.
            if metric == "Memory Throughput" and unit != "%":
                metric = "dram__bytes.sum.per_second"
            values[kernel][metric].append(value * _scale(unit))
    if not values:
        raise InputError(f"{name}: there is a header, but no metric has a value")
    return [
        _kernel(kernel[0], sum(launches[kernel].values()), metrics, list(rules[kernel].values()))
        for kernel, metrics in values.items()
    ]


def combined(kernels: Sequence[ProfiledKernel]) -> ProfiledKernel:
    """All their launches as one, as for a function that launches several kernels."""
    times = [each.calls * each.counters.get("seconds", 1) for each in kernels]
    counters = {}
    for name in set.intersection(*({*each.counters} for each in kernels)):
        if name in ("seconds", "cycles", "flops", *TOTALS):
            counters[name] = sum(each.calls * each.counters[name] for each in kernels)
        else:
            counters[name] = fmean([each.counters[name] for each in kernels], times if any(times) else None)
    return replace(kernels[times.index(max(times))], calls=1, counters=dict(sorted(counters.items())))


def _rows(text: str, name: str) -> Iterator[tuple[int, dict[str, str]]]:
    """One for each metric of each launch, whatever the page. The program's own output is passed over."""
    if not (header := _HEADER.search(text)):
        error = re.search(r"^==(?:ERROR|WARNING)== (.+)", text, re.M)
        cause = f"ncu said: {error[1][:400]}" if error else "run ncu with --page raw --csv"
        raise InputError(f'{name}: no header has "Kernel Name"; {cause}')
    table = text[text.rfind("\n", 0, header.end()) + 1 :]
    before = text.count("\n", 0, header.end())
    reader = csv.reader(io.StringIO(table), delimiter=max(",;\t", key=table.partition("\n")[0].count))
    try:
        headings = next(reader)
        columns = [_COLUMNS.get(folded := each.strip().casefold(), folded) for each in headings]
        if "Kernel Name" not in columns:
            raise InputError(f'{name}, line {before + 1}: the header has no column "Kernel Name"')
        long = "Metric Name" in columns
        if long and not {"Metric Unit", "Metric Value"} <= {*columns}:
            raise InputError(f'{name}, line {before + 1}: the header lacks "Metric Unit" or "Metric Value"')
        used = "Kernel Name", "Metric Name", "Metric Unit", "Metric Value"
        needed = max(map(columns.index, used)) + 1 if long else len(columns)
        units: dict[str, str] = {}
        other_width = 0
        for cells in reader:
            line, row = before + reader.line_num, dict(zip(columns, map(str.strip, cells), strict=False))
            if not any(cells) or cells[0].startswith("==") or cells[0] == headings[0]:
                continue
            if len(cells) < needed:
                # Some sections print a table of their own between the rows, with its own header.
                if not cells[0].isdecimal() or len(cells) == other_width > 1:
                    other_width = len(cells)
                    continue
                raise InputError(
                    f"{name}, line {line}: the row is cut short, at {len(cells)} of {needed} cells"
                )
            other_width = 0
            if not row["Kernel Name"]:
                units = row
            elif long:
                yield line, row
            else:
                launch = {column: cell for column, cell in row.items() if "__" not in column}
                for metric in row.keys() - launch.keys():
                    if not metric.startswith(("device__", "breakdown:")):
                        found = {"Metric Unit": units.get(metric, ""), "Metric Value": row[metric]}
                        yield line, {**launch, "Metric Name": metric, **found}
    except csv.Error as error:
        raise InputError(f"{name}, line {before + reader.line_num}: {error}") from None


def _number(text: str, decimal_comma: bool, place: str) -> float | None:
    """None for text, such as `n/a`. ncu writes numbers as its host's locale does."""
    digits = re.sub(r"[\s'.]" if decimal_comma else r"[\s',]", "", text).replace(",", ".")
    if not re.fullmatch(r"\d+(\.\d+)?([eE][-+]?\d+)?", digits, re.ASCII):
        return None
    if (number := float(digits)) > 1e30:
        raise InputError(f"{place}: {quote(text)} is too large")
    return number


def _scale(unit: str) -> float:
    """To seconds, bytes, hertz and shares. In `Kbyte`, K is 1,000."""
    if unit == "%":
        return 0.01
    above, _, below = unit.partition("/")
    top, bottom = (_PREFIXES[found[1]] if (found := _UNIT.fullmatch(each)) else 1 for each in (above, below))
    return top / bottom


def _kernel(name: str, calls: int, values: dict[str, list[float]], rules: list[str]) -> ProfiledKernel:
    metrics = Metrics({metric: fmean(each) for metric, each in values.items()})
    if not (flops := metrics.flops()):
        return ProfiledKernel(name, calls, metrics.counters, rules=rules)
    precision = max(flops, key=flops.__getitem__) if any(flops.values()) else "float32"
    return ProfiledKernel(name, calls, metrics.counters | {"flops": sum(flops.values())}, precision, rules)

"""The devices and links that a job runs on, and the origin of each of their specifications."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

from tuner.errors import InputError
from tuner.messages import quote
from tuner.roofline.datasheets import Datasheet, find_datasheet
from tuner.roofline.roof import Roof

from .shapes import check_count

MAX_GPUS = 2**20
LINK_SHARE = 0.8
"""The share of a link's line rate that a collective reaches."""
USUAL_SUSTAINED = 0.8
"""The share of a probe's peak that large matrix products keep up, on a device that is not listed."""
NARROW_UNITS = {"fp8": "tensor_float8", "mxfp8": "tensor_float8", "nvfp4": "tensor_float4"}
SPECS = {
    "memory_gib": "one GPU's memory",
    "matmul_tflops": "what a large matrix product sustains",
    "dram_gbs": "one GPU's memory bandwidth",
    "link_gbs": "all-reduce bus bandwidth inside a node, or inside an NVLink rack",
    "network_gbs": "all-reduce bus bandwidth over all the nodes",
}


@dataclass(frozen=True)
class _Card:
    """What training needs to know of a card, beyond the peaks on its datasheet."""

    memory_gib: float
    sustained: float
    """The share of the tensor peak that large matrix products keep up at the power limit."""
    portable_attention: float
    """FlashAttention-2's rate as a share of that product's. It leaves newer tensor units half idle."""
    link_gbs: float
    """One direction, to the other cards of a node."""
    network_gbs: float
    """One card's share of the network in the maker's reference node."""
    recent: bool = False
    """Whether training libraries still fall short of its rate by more than they do on older cards."""
    per_node: int = 8
    nvlink_domain: int = 0
    bf16: bool = True


# By the name of the datasheet.
_CARDS = {
    "A100 40GB": _Card(40, 0.87, 0.8, 300, 25),
    "A100 80GB SXM": _Card(80, 0.87, 0.8, 300, 25),
    "A100 80GB PCIe": _Card(80, 0.83, 0.8, 32, 12.5),
    "A800 40GB": _Card(40, 0.83, 0.8, 32, 12.5),
    "A800 80GB SXM": _Card(80, 0.87, 0.8, 200, 25),
    "A800 80GB PCIe": _Card(80, 0.83, 0.8, 32, 12.5),
    "H100 PCIe": _Card(80, 0.7, 0.45, 64, 25),
    "H100 NVL": _Card(93, 0.7, 0.45, 64, 25),
    "H100 SXM": _Card(80, 0.8, 0.45, 450, 50),
    "H800 PCIe": _Card(80, 0.7, 0.45, 64, 25),
    "H800 SXM": _Card(80, 0.8, 0.45, 200, 50),
    "H200 SXM": _Card(140, 0.76, 0.45, 450, 50),
    "B200": _Card(179, 0.64, 0.3, 900, 50, recent=True),
    "B300": _Card(268, 0.675, 0.3, 900, 100, recent=True),
    "GB200": _Card(185, 0.68, 0.3, 900, 50, recent=True, per_node=4, nvlink_domain=72),
    "GB300": _Card(277, 0.78, 0.3, 900, 100, recent=True, per_node=4, nvlink_domain=72),
    "V100 SXM2": _Card(32, 0.8, 0.5, 150, 6.25, bf16=False),
    "V100 PCIe": _Card(32, 0.8, 0.5, 16, 6.25, bf16=False),
    "L40S": _Card(45, 0.7, 0.7, 32, 12.5),
    "GeForce RTX 4090": _Card(24, 0.95, 0.9, 32, 3.125),
    "Instinct MI250X, one die": _Card(64, 0.75, 0.5, 100, 12.5),
    "Instinct MI300X": _Card(192, 0.51, 0.5, 448, 50),
}
GPUS = (
    *("A100", "A100 40GB", "A100 PCIe", "A800", "A800 40GB", "A800 PCIe"),
    *("H100", "H100 NVL", "H100 PCIe", "H800", "H800 PCIe", "H200", "B200", "B300", "GB200", "GB300"),
    *("V100", "V100 PCIe", "L40S", "RTX 4090", "MI250X", "MI300X"),
)


@dataclass(frozen=True)
class Cluster:
    gpu: str
    nodes: int
    gpus_per_node: int
    memory_gib: float
    matmul_tflops: float
    """What a large matrix product sustains, which is less than the published peak."""
    dram_gbs: float
    link_gbs: float
    """An all-reduce's bus bandwidth inside a node."""
    network_gbs: float
    """An all-reduce's bus bandwidth over all the job's nodes, with every card taking part."""
    peak_tflops: float
    """The 100% of model FLOPs utilisation."""
    portable_attention: float = 0.6
    recent: bool = False
    origins: Mapping[str, str] = field(default_factory=dict, compare=False)
    """For each of `SPECS`: `measured`, `given`, `datasheet` or `assumed`."""
    nvlink_domain: int = 0
    """GPUs that share one NVLink switch, where that is more than a node: 72 in a GB200 rack."""
    narrow_peaks: Mapping[str, float] | None = field(default=None, compare=False)
    """Each narrow precision that the card has, and its peak over the 16-bit one. None if not known."""

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_per_node

    @property
    def domain_gpus(self) -> int:
        """How many of the job's GPUs reach each other over the link. It is spread evenly over racks."""
        racks = math.ceil(self.nodes / max(self.nvlink_domain // self.gpus_per_node, 1))
        return math.ceil(self.nodes / racks) * self.gpus_per_node


def usual_nvlink_domain(gpu: str) -> int:
    card = _identify(gpu, None)[1]
    return card.nvlink_domain if card else 0


def usual_gpus_per_node(gpu: str) -> int:
    card = _identify(gpu, None)[1]
    return card.per_node if card else _Card.per_node


def lacks_bf16(gpu: str) -> bool:
    card = _identify(gpu, None)[1]
    return bool(card and not card.bf16)


def describe_cluster(
    gpu: str,
    nodes: int,
    gpus_per_node: int,
    *,
    roof: Roof | None = None,
    measured: Mapping[str, float | None] | None = None,
    given: Mapping[str, float | None] | None = None,
    assumed: Mapping[str, float] | None = None,
    nvlink_domain: int | None = None,
) -> Cluster:
    """Each of `SPECS` comes from `measured` or the roof, else `given`, a datasheet or `assumed`."""
    check_count("nodes", nodes, MAX_GPUS)
    check_count("GPUs per node", gpus_per_node, 1024)
    check_count("the number of GPUs", nodes * gpus_per_node, MAX_GPUS)
    if nvlink_domain is not None:
        check_count("the NVLink domain", nvlink_domain, MAX_GPUS)
        if nvlink_domain < gpus_per_node:
            raise InputError(
                f"an NVLink domain of {nvlink_domain} is less than a node's {gpus_per_node} GPUs"
            )
    sheet, card = _identify(gpu, (_known(given) | _known(measured)).get("memory_gib"))
    sources = {
        "measured": (_from_roof(roof, card) if roof else {}) | _known(measured),
        "given": _known(given),
        "datasheet": _published(sheet, card, gpus_per_node) if sheet and card else {},
        "assumed": {"link_gbs": LINK_SHARE * 32, "network_gbs": LINK_SHARE * 12.5} | _known(assumed),
    }
    specs: dict[str, float] = {}
    origins: dict[str, str] = {}
    for origin, known in reversed(sources.items()):
        specs |= known
        origins |= dict.fromkeys(known, origin)
    if absent := [name for name in SPECS if name not in specs]:
        raise InputError(
            f"there is no datasheet for {quote(gpu)}: give its {', '.join(absent)}, "
            f"or name one of {', '.join(GPUS)}"
        )
    probed = USUAL_SUSTAINED if origins["matmul_tflops"] == "measured" and roof else 1
    return Cluster(
        gpu,
        nodes,
        gpus_per_node,
        peak_tflops=sheet.tflops["tensor_float16"] if sheet and card else specs["matmul_tflops"] / probed,
        portable_attention=card.portable_attention if card else Cluster.portable_attention,
        recent=bool(card and card.recent),
        origins={name: origins[name] for name in SPECS},
        nvlink_domain=nvlink_domain or (card.nvlink_domain if card else 0),
        narrow_peaks=_narrow_peaks(sheet) if sheet else None,
        **specs,
    )


def _known(specs: Mapping[str, float | None] | None) -> dict[str, float]:
    known = {name: value for name, value in (specs or {}).items() if value is not None}
    for name, value in known.items():
        if not (math.isfinite(value) and 1e-6 <= value <= 1e7):
            raise InputError(f"{name} must be above 0 and at most 10,000,000, not {quote(value)}")
    return known


@lru_cache(maxsize=256)
def _identify(gpu: str, memory_gib: float | None) -> tuple[Datasheet | None, _Card | None]:
    words = " ".join(re.findall(r"[a-z]+|[0-9]+", gpu.lower()))
    in_name = re.search(r"\b([1-9][0-9]{1,2}) gi?b?\b", words)
    pcie = "pcie" in words
    # The A100 and the A800 come in two sizes. Of a bare name, only an A100 on PCIe means the smaller.
    small = memory_gib < 60 if memory_gib else pcie and "a 100" in words
    sheet = find_datasheet(gpu if in_name else f"{gpu} {40 if small else 80} G")
    if not sheet or not (card := _CARDS.get(sheet.name)):
        return sheet, None
    if pcie and sheet.name == "A100 40GB":
        card = replace(_CARDS["A100 80GB PCIe"], memory_gib=40)
    return sheet, replace(card, memory_gib=float(in_name[1])) if in_name else card


def _published(sheet: Datasheet, card: _Card, gpus_per_node: int) -> dict[str, float]:
    return {
        "memory_gib": card.memory_gib,
        "matmul_tflops": card.sustained * sheet.tflops["tensor_float16"],
        "dram_gbs": sheet.dram_gbs,
        "link_gbs": LINK_SHARE * card.link_gbs,
        "network_gbs": LINK_SHARE * card.network_gbs * gpus_per_node,
    }


def _narrow_peaks(sheet: Datasheet) -> dict[str, float]:
    """Block scaling, which MXFP8 needs, came with the FP4 units."""
    peaks = sheet.tflops
    return {
        precision: peaks[unit] / peaks["tensor_float16"]
        for precision, unit in NARROW_UNITS.items()
        if unit in peaks and (precision == "fp8" or "tensor_float4" in peaks)
    }


def _from_roof(roof: Roof, card: _Card | None) -> dict[str, float]:
    """A probe's rate is a peak, like a datasheet's. One that left a card's tensor units idle says nothing."""
    if roof.origin != "measured":
        return {}
    rates = [rate for kind, rate in roof.compute_gflops.items() if "tensor" in kind and "16" in kind]
    if not rates and not card:
        rates = [rate for kind, rate in roof.compute_gflops.items() if kind == "float32"]
    sustained = max(rates) / 1000 * (card.sustained if card else USUAL_SUSTAINED) if rates else None
    return _known({"matmul_tflops": sustained, "dram_gbs": roof.bandwidth_gbs.get("dram")})

"""What a user may choose about a study, checked once for the terminal, the form and the API."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tuner.errors import InputError
from tuner.messages import quote, suggest
from tuner.problem.parameters import TEXT_SIZE, Size
from tuner.search import DEFAULT_STRATEGY, STRATEGIES
from tuner.space import Config

from .revision import Revision

DEFAULT_BUDGET = 100
MAX_BUDGET = 1_000_000
MAX_PRIORITY = 100
MAX_TIME_LIMIT = 30 * 24 * 3600

Sizes = dict[str, Size]


@dataclass(frozen=True)
class Options:
    budget: int = DEFAULT_BUDGET
    seed: int = 0
    strategy: str = DEFAULT_STRATEGY
    device: str = ""
    """Part of a device model's name."""
    sizes: Sizes = field(default_factory=dict)
    priority: int = 0
    warm_start: bool = True
    remeasure: bool = False
    stop_at_roof: float | None = None
    stop_below_gain: float | None = None
    candidates: Sequence[Config] = ()
    """Tried before the search's own, even past the budget."""
    tags: str = ""
    """Words, with spaces or commas between them."""
    revision: Revision = field(default_factory=Revision)
    time_limit: float | None = None
    """Seconds of searching. Waiting, pauses and the verdict do not count."""

    def __post_init__(self) -> None:
        require_between("the budget", self.budget, 1, MAX_BUDGET)
        require_between("the seed", self.seed, 0, 2**63 - 1)
        require_between("the priority", self.priority, -MAX_PRIORITY, MAX_PRIORITY)
        if self.strategy not in STRATEGIES:
            raise InputError(f"unknown strategy {quote(self.strategy)}{suggest(self.strategy, STRATEGIES)}")
        require_line("the device", self.device, 200)
        for name, share in ("share of the roof", self.stop_at_roof), ("gain", self.stop_below_gain):
            if share is not None and not 0 < share <= 1:
                raise InputError(f"the {name} to stop at is {share}; it must be above 0 and at most 1")
        if self.time_limit is not None and not 0 < self.time_limit <= MAX_TIME_LIMIT:
            raise InputError(
                f"the time limit is {self.time_limit:g} s; it must be above 0 and at most 30 days"
            )


def default_budget(time_limit: float | None) -> int:
    return MAX_BUDGET if time_limit else DEFAULT_BUDGET


def require_between(what: str, value: int, least: int, most: int) -> None:
    if not least <= value <= most:
        raise InputError(f"{what} is {quote(value)}; it must be from {least:,} to {most:,}")


def require_line(what: str, text: str, limit: int) -> None:
    if len(text) > limit or not text.isprintable():
        raise InputError(f"{what} is {quote(text)}; it must be one line of at most {limit} characters")


def parse_sizes(texts: Iterable[str]) -> Sizes:
    """From texts such as `m=512,n=1024,dtype=float16`."""
    sizes: Sizes = {}
    for text in texts:
        for part in filter(None, re.split(r"[,;\s]+", re.sub(r"\s*=\s*", "=", text[:10_000]))):
            name, _, value = part.partition("=")
            is_number = re.fullmatch(r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][-+]?\d\d?)?", value, re.ASCII)
            if not (name and (is_number or TEXT_SIZE.fullmatch(value))):
                raise InputError(f"the size {quote(part)} is not of the form n=512 or dtype=float16")
            if name in sizes:
                raise InputError(f"the size {quote(name)} is given twice")
            sizes[name] = json.loads(value) if is_number else value
    return sizes

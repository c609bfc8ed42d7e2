"""Figures as people read them."""

import shlex
from collections.abc import Mapping, Sequence

MILLISECONDS = "ms"
_METRIC = ["", "k", "M", "G", "T", "P", "E"]


def number(value: float) -> str:
    """Three significant digits, or more where there are more before the point."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def measurement(value: float, unit: str = MILLISECONDS) -> str:
    if unit != MILLISECONDS:
        # A cost is positive, so a result of zero is stored as the smallest one.
        return f"{0 if 0 < value <= 1e-30 else value:.5g} {unit}".rstrip()
    return _scaled(value * 1e6, ["ns", "µs", "ms", "s"], 1000)


def scale_for(typical: float, unit: str) -> tuple[float, str]:
    """For an axis: the factor and the unit in which a typical value reads well."""
    if unit != MILLISECONDS:
        return 1, unit
    larger = (
        (factor, name) for factor, name in ((1e-3, "s"), (1, "ms"), (1e3, "µs")) if typical * factor >= 1
    )
    return next(larger, (1e6, "ns"))


def metric(value: float, unit: str) -> str:
    return _scaled(value, [prefix + unit for prefix in _METRIC], 1000)


def size(count: float) -> str:
    return _scaled(count, ["B", "KiB", "MiB", "GiB", "TiB"], 1024)


def duration(seconds: float) -> str:
    """Rounded as one would say it."""
    for unit, length, most in ("s", 1, 90), ("min", 60, 90), ("h", 3600, 48):
        if seconds < (most - 0.5) * length:
            return f"{max(1, round(seconds / length))} {unit}"
    return f"{seconds / 86_400:,.0f} days"


def figure(value: object, name: str) -> str:
    """A compiler's or a device's figure, of which only the name tells the unit."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if name.endswith("bytes") and value >= 1024:
        return size(value)
    if name in (
        "occupancy",
        "achieved_occupancy",
        "compute_share",
        "memory_share",
        "l1_hit_rate",
        "l2_hit_rate",
    ):
        return f"{value:.0%}" if value <= 1 else f"{value:g}"
    if name == "seconds":
        return measurement(value * 1000)
    if isinstance(value, float) and 1e5 <= value < 1e15:
        return f"{value:,.0f}"
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def settings_text(settings: Mapping[str, object]) -> str:
    """Quoted as for a shell, so that a value with spaces can be read and pasted."""
    return " ".join(f"{name}={shlex.quote(str(value))}" for name, value in settings.items())


def _scaled(value: float, units: Sequence[str], step: int) -> str:
    for unit in units[:-1]:
        if abs(value) < step - 0.5:
            return f"{number(value)} {unit}"
        value /= step
    return f"{number(value)} {units[-1]}"

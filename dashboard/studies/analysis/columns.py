"""A study's trials as arrays, so that pages can sort, filter and summarise 100,000 of them at every result.

Each process caches the studies that were last viewed, and reads only the trials that have changed since.
"""

import re
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice, repeat
from typing import Any

import msgspec
import numpy as np
from django.db.models import TextField
from django.db.models.functions import Cast, Left

from ..models import Study, Trial

_CACHED_STUDIES = 16
# Decoding holds the GIL, so long batches would stall the agents' sockets.
_ROWS_AT_A_TIME = 5_000
_NUMBERS = re.compile(r"\b(?:0x[0-9a-f]+|\d+(?:\.\d+)?(?:e[-+]?\d+)?)\b")


@dataclass(frozen=True)
class Column:
    """Dictionary-encoded: a code for each trial, and the code of each distinct value."""

    codes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    known: dict[Any, int] = field(default_factory=dict)

    def updated(self, size: int, places: np.ndarray, values: Sequence[Any]) -> "Column":
        known = dict(self.known)
        for value in dict.fromkeys(values):
            known.setdefault(value, len(known))
        codes = _grown(self.codes, size, -1)
        codes[places] = np.fromiter(map(known.__getitem__, values), np.int32, len(values))
        return Column(codes, known)

    def among(self, values: Sequence[Any]) -> np.ndarray:
        return np.isin(self.codes, [self.known[value] for value in values if value in self.known])


class Axis:
    """A parameter's values in order, and each trial's place among them: -1 if it has none."""

    def __init__(self, column: Column) -> None:
        self.values = sorted((value for value in column.known if value is not None), key=_order)
        ranks = np.full(len(column.known) + 1, -1, np.int32)
        ranks[[column.known[value] for value in self.values]] = np.arange(len(self.values))
        self.ranks = ranks[column.codes]

    def between(self, low: str, high: str) -> tuple[int, int]:
        """The first and the last rank. An empty bound is open."""
        first = bisect_left(self.values, self._key(low), key=_order) if low else 0
        end = bisect_right(self.values, self._key(high), key=_order) if high else len(self.values)
        return first, end - 1

    def _key(self, text: str) -> tuple[bool, Any]:
        if text in self.values:
            return _order(text)
        try:
            return _order(int(text) if text.lstrip("-").isdecimal() else float(text))
        except ValueError:
            return _order({"True": True, "False": False}.get(text, text))


@dataclass(frozen=True)
class TrialColumns:
    """Trial n is at index n - 1. It is immutable, so threads can share it."""

    revision: int = -1
    values: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """NaN where there is none."""
    statuses: Column = field(default_factory=Column)
    causes: Column = field(default_factory=Column)
    """A failure's status, and its reason without the numbers that differ from trial to trial."""
    parameters: dict[str, Column] = field(default_factory=dict)
    _axes: dict[str, Axis] = field(default_factory=dict)

    def axis(self, name: str) -> Axis:
        if name not in self._axes:
            self._axes[name] = Axis(self.parameters[name])
        return self._axes[name]

    def measured(self) -> np.ndarray:
        """The indices of the trials that have a value."""
        return np.flatnonzero(~np.isnan(self.values))

    def counts(self) -> dict[str, int]:
        """By status."""
        counts = np.bincount(self.statuses.codes + 1, minlength=len(self.statuses.known) + 1)[1:]
        return {
            status: int(count) for status, count in zip(self.statuses.known, counts, strict=True) if count
        }

    def updated(self, revision: int, rows: Sequence[tuple[Any, ...]]) -> "TrialColumns":
        if not rows:
            return TrialColumns(
                revision, self.values, self.statuses, self.causes, self.parameters, self._axes
            )
        numbers, states, outcomes, values, reasons, texts = zip(*rows, strict=True)
        places = np.array(numbers) - 1
        size = max(len(self.values), max(numbers))
        grown = _grown(self.values, size, np.nan)
        grown[places] = np.array(values, float)
        statuses = [outcome or state for outcome, state in zip(outcomes, states, strict=True)]
        causes = [
            _cause(status, reason) if value is None and status not in Trial.OPEN else None
            for status, value, reason in zip(statuses, values, reasons, strict=True)
        ]
        configs = msgspec.json.decode(f"[{','.join(texts)}]")
        names = [*self.parameters, *configs[0], *sorted(set().union(*configs))]
        parameters = {
            name: self.parameters.get(name, Column()).updated(
                size, places, list(map(dict.get, configs, repeat(name)))
            )
            for name in dict.fromkeys(names)
        }
        return TrialColumns(
            revision,
            grown,
            self.statuses.updated(size, places, statuses),
            self.causes.updated(size, places, causes),
            parameters,
        )


@dataclass
class _CacheEntry:
    columns: TrialColumns = field(default_factory=TrialColumns)
    lock: threading.Lock = field(default_factory=threading.Lock)


@lru_cache(maxsize=_CACHED_STUDIES)
def _cache_entry(*key: object) -> _CacheEntry:
    return _CacheEntry()


def columns_of(study: Study) -> TrialColumns:
    entry = _cache_entry(study.id, study.created_at)
    with entry.lock:
        columns = entry.columns
        if columns.revision < study.revision:
            changed = Trial.objects.filter(study_id=study.id, revision__gt=columns.revision)
            rows = changed.values_list(
                "number", "state", "outcome", "value", Left("reason", 240), Cast("config", TextField())
            ).iterator(_ROWS_AT_A_TIME)
            while batch := list(islice(rows, _ROWS_AT_A_TIME)):
                columns = columns.updated(columns.revision, batch)
            entry.columns = columns.updated(study.revision, [])
        return entry.columns


def _cause(status: str, reason: str) -> tuple[str, str] | None:
    if reason == Trial.CUT_OFF:
        return None
    # An assertion quotes the source, so its numbers are the same in every trial that it stops.
    return status, reason if reason.startswith("Assertion ") else _NUMBERS.sub("#", reason)


def _grown(array: np.ndarray, size: int, filler: float) -> np.ndarray:
    return np.concatenate([array, np.full(size - len(array), filler, array.dtype)])


def _order(value: Any) -> tuple[bool, Any]:
    return isinstance(value, str), value

"""Judges a launch's outputs against the expected ones, and says what it could not tell apart."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ...backends.base import KernelFailure
from ...backends.support.dtypes import is_exact
from ...backends.support.user_code import describe, load_function, user_traceback
from ...protocol.jobs import Verify
from ...protocol.results import Outcome
from . import arrays
from .arrays import Arrays, fields_of
from .tolerance import Inputs, Tolerance, magnitudes

_UNCHECKED_SHARE = 1 / 3
"""A warning is given if a stand-in would pass for this much of an output."""


@dataclass(frozen=True)
class Expected:
    outputs: Arrays
    poison: Arrays

    @classmethod
    def of(cls, outputs: Arrays, poisoned: list[str]) -> Expected:
        poison = {
            name: arrays.poison(outputs[name].shape, outputs[name].dtype, outputs[name]) for name in poisoned
        }
        return cls(outputs, poison)


@dataclass(frozen=True)
class Miss:
    reason: str
    key: str = ""
    """Equal for candidates that gave the same outputs, up to rounding."""
    may_be_rounding: bool = False


class WrongOutputs(KernelFailure):
    def __init__(self, reason: str, outputs_key: str = "") -> None:
        super().__init__(Outcome.WRONG_RESULT, reason)
        self.outputs_key = outputs_key


class Check:
    def __init__(self, expected: Expected, inputs: Arrays, verify: Verify, folder: Path) -> None:
        self.expected = expected
        self.nudges = 0
        """How often the tolerances have been widened."""
        self._inputs, self._verify, self._folder = inputs, verify, folder
        self._blind_spots: dict[str, str] | None = None
        self._expected = dict(fields_of(expected.outputs))
        summary = Inputs(inputs)
        self._tolerances = {
            name: Tolerance(array, verify, summary)
            for name, array in self._expected.items()
            if not is_exact(array.dtype)
        }

    def miss(self, outputs: Arrays) -> Miss | None:
        if self._verify.compare:
            return self._users_miss(outputs)
        for name, actual in fields_of(outputs):
            if difference := self._mismatch(name, actual):
                return self._describe(difference, actual)
        return None

    def widen(self, up: Arrays, down: Arrays, step: float) -> None:
        self._blind_spots = None
        for (name, higher), (_, lower) in zip(fields_of(up), fields_of(down), strict=True):
            if name in self._tolerances:
                self._tolerances[name].widen(higher, lower, step)

    def warnings(self) -> dict[str, str]:
        noisy = [
            f"The rounding of the expected outputs is so coarse that {name} may be off by {each.rtol:.2g} of "
            "its size and pass."
            for name, each in self._tolerances.items()
            if each.noisy
        ]
        self._blind_spots = self._blind_spots or self._find_blind_spots()
        return self._blind_spots | {"rounding": " ".join(noisy)}

    def _find_blind_spots(self) -> dict[str, str]:
        outputs = self.expected.outputs
        zeros = {name: np.zeros(array.shape, array.dtype) for name, array in outputs.items()}
        initial = {name: self._inputs[name] for name in outputs if name in self._inputs}
        # Initial values that are zeros need no second warning.
        initial = {name: each for name, each in initial.items() if not arrays.same_bits(each, zeros[name])}
        found = {}
        for topic, subject, stand_ins in (
            ("zeros", "Zeros", zeros),
            ("initial values", "The initial values", initial),
        ):
            places = ", ".join(self._passing(stand_ins))
            found[topic] = places and (
                f"{subject} would pass the check for {places}, so a kernel that does no work there could "
                f"win. Choose other inputs, or a stricter check."
            )
        return found

    def _passing(self, stand_ins: Arrays) -> Iterator[str]:
        if self._verify.compare:
            for name, array in stand_ins.items():
                if not self._users_miss(self.expected.outputs | {name: array}):
                    yield name
            return
        for name, array in fields_of(stand_ins):
            caught = self._mismatch(name, array)
            if caught is None:
                yield name
                continue
            unlike = arrays.find(name, np.not_equal, array, self._expected[name])
            if unlike and caught.count <= (1 - _UNCHECKED_SHARE) * unlike.count:
                yield f"{1 - caught.count / unlike.count:.0%} of {name}"

    def _mismatch(self, name: str, actual: np.ndarray) -> arrays.Difference | None:
        if tolerance := self._tolerances.get(name):
            return tolerance.mismatch(name, actual)
        return arrays.mismatch(name, actual, self._expected[name], 0, 0)

    def _describe(self, difference: arrays.Difference, actual: np.ndarray) -> Miss:
        name, first = difference.name, difference.first
        expected, tolerance = self._expected[name], self._tolerances.get(name)
        got = actual.flat[first]
        rest = f"expected {expected.flat[first]!s} ({difference.share} differ)"
        poison = dict(fields_of(self.expected.poison)).get(name)
        if poison is not None and poison.flat[first].tobytes() == got.tobytes():
            return Miss(f"{difference.element} was not written{', or is NaN' if tolerance else ''}; {rest}")
        reason = f"{difference.element} is {got!s}; {rest}"
        if tolerance is None:
            return Miss(reason, _key(name, actual))
        if np.isnan(got):
            return Miss(f"{reason}. A read outside an array gives NaN")
        with np.errstate(all="ignore"):
            pairs = zip(arrays.pieces(actual), arrays.pieces(expected), strict=True)
            largest = max(
                magnitudes(arrays.widened(one) - arrays.widened(other)).max() for one, other in pairs
            )
        if np.isfinite(got) and tolerance.scale:
            reason += (
                f". The largest error, {largest:.2g}, is {float(largest) / tolerance.scale:.2g} times "
                f"the scale of {name}, {tolerance.scale:.2g}"
            )
        # The sums alone would be equal for any two kernels that are each wrong in a few small elements.
        key = _key(f"{name} {largest:.0e}", actual)
        return Miss(reason, key, tolerance.can_widen and bool(np.isfinite(got)))

    @cached_property
    def _function(self) -> Callable[..., object]:
        file, _, function = self._verify.compare.rpartition(":")
        try:
            return load_function(self._folder, file, function)
        except (Exception, SystemExit) as error:
            reason = f"verify.compare, {self._verify.compare}, cannot be loaded: {describe(error)}"
            raise KernelFailure(Outcome.LAUNCH_FAILED, reason, user_traceback(error)) from None

    def _users_miss(self, outputs: Arrays) -> Miss | None:
        function, name = self._function, self._verify.compare
        # The function gets copies, so that it may sort them in place.
        given = [
            {key: each.copy() for key, each in side.items()} for side in (self.expected.outputs, outputs)
        ]
        try:
            answer = function(*given)
        except (Exception, SystemExit) as error:
            return Miss(f"{name} raised {describe(error)}")
        if not isinstance(answer, bool | np.bool_):
            reason = f"verify.compare, {name}, must return True or False, not {type(answer).__name__}"
            raise KernelFailure(Outcome.LAUNCH_FAILED, reason)
        if answer:
            return None
        for field, array in fields_of(outputs):
            if not is_exact(array.dtype) and (gaps := arrays.find(field, np.isnan, array)):
                return Miss(
                    f"{name} returned False; {gaps.element} was not written, or is NaN ({gaps.share})"
                )
        return Miss(f"{name} returned False")


def _key(name: str, actual: np.ndarray) -> str:
    """A few rounded sums. Empty for zeros, on which kernels that do nothing all agree."""
    digest, digits = hashlib.sha256(name.encode()), 3 if actual.itemsize >= 4 else 2
    for part in np.array_split(actual.reshape(-1), min(4, actual.size)):
        if is_exact(actual.dtype):
            for piece in arrays.pieces(part):
                digest.update(piece.tobytes())
        else:
            total = sum(magnitudes(piece).sum(dtype=np.float64) for piece in arrays.pieces(part))
            digest.update(f"{total:.{digits}g} ".encode())
    return digest.hexdigest()[:32] if any(map(np.count_nonzero, arrays.pieces(actual))) else ""

"""The variant for any sizes: the tree's first that is legal, and was checked for such types."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tuner.problem.keys import open_problem
from tuner.problem.other_sizes import read_size_rules
from tuner.problem.parameters import Size, read_sizes
from tuner.space.size_rules import SizeRules

from .answer import Answer


@dataclass(frozen=True)
class Group:
    """The shapes that agree in their texts and exact sizes."""

    first: dict[str, Size]
    """The sizes of one of them."""
    rules: SizeRules
    variants: set[int]
    """Those that ran correctly on one of them."""


class Dispatch:
    def __init__(
        self,
        name: str,
        device: str,
        answer: Answer,
        text: str,
        file_name: str,
        notes: Sequence[str] = (),
        also_exact: Collection[str] = (),
    ) -> None:
        self.name, self.device, self.answer, self.notes = name, device, answer, notes
        self.text, self.file_name = text, file_name
        first = answer.rows[0].shape.sizes
        self.sizes = list(first)
        self.texts = [each for each in first if isinstance(first[each], str)]
        self._entry = open_problem(text, file_name)[0]["sizes"]
        declared = self._rules(first).exact
        self.exact = [each for each in first if each in (*self.texts, *declared, *also_exact)]

    @cached_property
    def groups(self) -> dict[tuple[Size, ...], Group]:
        groups: dict[tuple[Size, ...], Group] = {}
        for row in self.answer.rows:
            if row.checked:
                if (key := self._key(sizes := row.shape.sizes)) not in groups:
                    groups[key] = Group(sizes, self._rules(sizes), set())
                groups[key].variants.add(row.checked.variant)
        return groups

    @cached_property
    def listed(self) -> dict[tuple[Size, ...], int | None]:
        return {
            tuple(row.shape.sizes.values()): row.checked.variant if row.checked else None
            for row in self.answer.rows
        }

    @cached_property
    def exceptions(self) -> dict[tuple[Size, ...], int | None]:
        """The listed shapes on which the tree's choice failed, or was never checked."""
        return {
            sizes: variant
            for sizes, variant in self.listed.items()
            if variant != self._by_tree(dict(zip(self.sizes, sizes, strict=True)))
        }

    def variant(self, sizes: Mapping[str, Size]) -> int | None:
        """`sizes` has each of `self.sizes`."""
        key = tuple(sizes[name] for name in self.sizes)
        return self.listed[key] if key in self.listed else self._by_tree(sizes)

    def all_sizes(self, sizes: Mapping[str, Size]) -> dict[str, Size]:
        return read_sizes(self._entry, sizes)

    def _by_tree(self, sizes: Mapping[str, Size]) -> int | None:
        if not (group := self.groups.get(self._key(sizes))) or not (resolved := group.rules.resolve(sizes)):
            return None
        order = (each for each in self.answer.tree.leaf(sizes).order if each in group.variants)
        return next(
            (each for each in order if group.rules.allows(self.answer.variants[each], resolved)), None
        )

    def _key(self, sizes: Mapping[str, Size]) -> tuple[Size, ...]:
        return tuple(sizes[name] for name in self.exact)

    def _rules(self, sizes: Mapping[str, Size]) -> SizeRules:
        rules = read_size_rules(self.text, self.file_name, self.all_sizes(sizes))
        return replace(
            rules, derived={name: each for name, each in rules.derived.items() if name not in sizes}
        )

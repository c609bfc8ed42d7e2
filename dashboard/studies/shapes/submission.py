"""Turning a problem and a file of shapes into a sweep."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from agents.protocol import features
from agents.protocol.jobs import Measure
from dashboard.accounts.models import User
from dashboard.fleet.models import Pool
from tuner.errors import InputError
from tuner.problem import Problem, ProblemFiles, parse_problem
from tuner.search import DEFAULT_STRATEGY
from tuner.shapes import vllm
from tuner.shapes.file import Shape, read_shapes
from tuner.shapes.plan import DEFAULT_VARIANTS, MAX_VARIANTS
from tuner.shapes.space import ShapeSpace
from tuner.space import Config, Point

from ..core import goals, job_specs
from ..engine import submission
from ..kind import SWEEPS
from ..models import Study, Sweep
from ..options import Options, Sizes, require_between
from ..shape_models import ShapeSearch

MOST_PARSED = 48
MOST_CANDIDATES = 256
MOST_EARLIER_WINNERS = 6


@dataclass(frozen=True)
class ShapeChoices:
    name: str
    content: bytes
    """The file of shapes."""
    variants: int | None = None
    vllm_tables: Mapping[str, bytes] = field(default_factory=dict)


def draft(
    owner: User,
    pool: Pool,
    files: ProblemFiles,
    options: Options,
    choices: ShapeChoices,
    sizes: Sequence[Sizes] = (),
    devices: Sequence[str] = (),
) -> ShapeSearch:
    """Everything that is slow or can be refused. `sizes` may hold one case, which all shapes share."""
    most = DEFAULT_VARIANTS if choices.variants is None else choices.variants
    require_between("the number of variants", most, 1, MAX_VARIANTS)
    if len(set(devices)) > 1:
        raise InputError("a sweep over shapes runs on one device model; start one for each")
    if (
        options.strategy != DEFAULT_STRATEGY
        or options.stop_at_roof
        or options.stop_below_gain
        or options.time_limit
    ):
        raise InputError("a sweep over shapes takes a budget, but no strategy, time limit or stop rule")
    if len(options.candidates) > MOST_CANDIDATES:
        raise InputError(f"a sweep over shapes takes at most {MOST_CANDIDATES} candidates")
    listed = _with_shared(read_shapes(choices.content, choices.name, files), sizes)
    first = _parse(files, listed[0])
    shapes = ShapeSpace(files.text, files.name, listed, first.space, first.baseline)
    problems = [_parse(files, listed[each]) for each in _telling(shapes)]
    heaviest = int(shapes.weights.argmax())
    options = replace(options, sizes=listed[heaviest].sizes, device=devices[0] if devices else "")
    _parse(files, listed[heaviest])
    study = submission.draft(owner, pool, files, options)
    if not goals.is_plain(study):
        raise InputError(f"{files.name}: a sweep over shapes ranks by time or by a command's metric alone")
    hints, notes = vllm.read_hints(choices.vllm_tables, shapes) if choices.vllm_tables else ({}, [])
    _add_hints(hints, shapes, study.requested + (_earlier_winners(study) if options.warm_start else []))
    jobs = (msgspec.json.decode(job_specs.template_of(each, {}, 0), type=Measure) for each in problems)
    row = ShapeSearch(
        sweep=Sweep(pool=pool, owner=owner, name=study.name, over_shapes=True),
        **{name: getattr(study, name) for name in ShapeSearch.AS_STUDY},
        shapes=msgspec.json.encode(listed).decode(),
        shape_count=len(listed),
        most_variants=most,
        hints=[[shape, list(map(shapes.space.config, points))] for shape, points in hints.items()],
        features=sorted({name for job in jobs for name in features.used_by(job)}),
        warnings=study.warnings | {f"vllm {number}": text for number, text in enumerate(notes)},
    )
    return row


def submit(row: ShapeSearch, priority: int = 0, request_id: str = "") -> Sweep:
    sweep = row.sweep
    sweep.request_id = request_id

    def start() -> None:
        row.sweep = sweep
        row.save(force_insert=True)

    return SWEEPS.submit(sweep, start, priority)


def again(user: User, earlier: Sweep) -> Sweep:
    assert earlier.queue
    row = copy.copy(earlier.shape_search)
    row.sweep = Sweep(pool=earlier.pool, owner=user, name=earlier.name, over_shapes=True)
    for name in ShapeSearch.PROGRESS:
        setattr(row, name, ShapeSearch._meta.get_field(name).get_default())  # type: ignore[union-attr]
    return submit(row, earlier.queue.priority)


def _with_shared(shapes: list[Shape], cases: Sequence[Sizes]) -> list[Shape]:
    if len(cases) > 1:
        raise InputError("with a file of shapes, give the sizes that all of them share once, as in n=64,k=8")
    shared = cases[0] if cases else {}
    if both := shared.keys() & shapes[0].sizes.keys():
        raise InputError(f"the size {min(both)} is set both for all shapes and in the file of shapes")
    return [replace(each, sizes=each.sizes | shared) for each in shapes]


def _parse(files: ProblemFiles, shape: Shape) -> Problem:
    try:
        return parse_problem(files, shape.sizes)
    except InputError as error:
        raise InputError(f"{shape.place}: {error}") from None


def _telling(shapes: ShapeSpace) -> list[int]:
    """Parsing the problem for every shape would take minutes, so these stand for the rest.

    They are those that the first baseline is not legal for, each size's extremes, and one of each group.
    """
    unlike = np.flatnonzero(~shapes.legal([shapes.baseline(0)])[:, 0])[:4].tolist()
    numbers = (each for each in shapes.varying.values() if each.dtype.kind != "U")
    extremes = [int(at) for each in numbers for at in (each.argmin(), each.argmax())]
    groups = {shapes.group(each): each for each in range(len(shapes))}
    return list(dict.fromkeys([*unlike, *groups.values(), *extremes]))[:MOST_PARSED]


def _earlier_winners(study: Study) -> list[Config]:
    earlier = Study.objects.visible_to(study.owner).included().filter(name=study.name).exclude(winner=None)
    return list(earlier.order_by("-id").values_list("winner__config", flat=True)[:MOST_EARLIER_WINNERS])


def _add_hints(hints: dict[int, list[Point]], shapes: ShapeSpace, configs: Sequence[Config]) -> None:
    """Each goes to the heaviest shape that it is legal for."""
    for point in filter(None, map(shapes.space.point, configs)):
        legal = shapes.legal([point])[:, 0]
        if legal.any() and shapes.space.legal(np.array([point]))[0]:
            shape = int(np.where(legal, shapes.weights, -1).argmax())
            hints[shape] = list(dict.fromkeys([*hints.get(shape, ()), point]))

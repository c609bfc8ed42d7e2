"""A sweep's stored problem, shapes and runs, as the objects that `tuner.shapes` and the job builders take."""

from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache

import msgspec

from tuner.problem import Problem, parse_problem
from tuner.shapes.file import Shape
from tuner.shapes.runs import Run
from tuner.shapes.search import Search
from tuner.shapes.space import ShapeSpace

from ..core import job_specs
from ..core.problems import files_of
from ..models import Study
from ..shape_models import ShapeRun, ShapeSearch


class Setup:
    """What never changes once a sweep has been submitted. Each part is worked out when it is first needed."""

    def __init__(self, row: ShapeSearch) -> None:
        self.row = row
        self.shapes = msgspec.json.decode(row.shapes, type=list[Shape])
        self.problem = lru_cache(512)(self._parse)
        self._search: Search | None = None

    @property
    def search(self) -> Search:
        if self._search is None:
            row, first = self.row, self.problem(0)[0]
            shapes = ShapeSpace(row.text, row.file_name, self.shapes, first.space, first.baseline)
            hints = {shape: list(map(shapes.point, configs)) for shape, configs in row.hints}
            self._search = Search(shapes, row.budget, row.most_variants, row.seed, hints)
        return self._search

    def runs(self, rows: Iterable[ShapeRun]) -> list[Run]:
        point, cost, runs = self.search.shapes.point, self.row.objective.cost, []
        for row in rows:
            pairs = list(zip(map(point, row.configs), row.results, strict=True))
            costs = {each: cost(result["value"]) for each, result in pairs if "value" in result}
            failures = {each: result["outcome"] for each, result in pairs if "outcome" in result}
            runs.append(Run(row.stage, row.shape, [each for each, _ in pairs], costs, failures, row.broken))
        return runs

    def _parse(self, shape: int) -> tuple[Problem, str]:
        """The problem at this shape, and its job template. Raises `InputError` if it has none."""
        study = as_study(self.row)
        problem = parse_problem(files_of(study), self.shapes[shape].sizes)
        return problem, job_specs.template_of(problem, job_specs.template(study).kernel.files, self.row.seed)


def setup_of(row: ShapeSearch) -> Setup:
    return _setup(row.pk, row.sweep.created_at)


@lru_cache(maxsize=8)
def _setup(sweep_id: int, created_at: datetime) -> Setup:
    return Setup(ShapeSearch.objects.select_related("sweep").get(pk=sweep_id))


def as_study(row: ShapeSearch, template: str = "") -> Study:
    """Unsaved, for choosing hardware and making jobs. The default template is the heaviest shape's."""
    fields = {
        name: getattr(row, name) for name in (*ShapeSearch.AS_STUDY, "device_model", "run_need", "build_need")
    }
    return Study(pool_id=row.sweep.pool_id, **fields | {"template": template or row.template})

"""The grid of tests: settled results, and over them what running launches have printed so far."""

from dataclasses import dataclass, field

from dashboard.fleet.models import Job
from tuner.suites.journal import live_states

from ..core import launching
from ..models import Launch, Part, Result, SuiteRun

MAX_CELLS = 2_000
"""Of one row. Its own page lists the rest."""


@dataclass(frozen=True)
class Cell:
    position: int
    name: str
    state: str
    provisional: bool = False
    """One rank has said so, and the others may yet disagree."""


@dataclass
class Row:
    part: Part
    state: str = "waiting"
    total: int = 0
    failed: int = 0
    cells: list[Cell] = field(default_factory=list)


def rows(run: SuiteRun, parts: list[Part]) -> list[Row]:
    cells: dict[int, dict[int, Cell]] = {part.id: {} for part in parts}
    results = Result.objects.filter(part__in=parts).values_list("part_id", "position", "name", "outcome")
    for part_id, position, name, outcome in results:
        cells[part_id][position] = Cell(position, name, outcome)
    started = Launch.objects.filter(part__in=parts, job__state=Job.State.ASSIGNED)
    jobs = dict(started.values_list("part_id", "job_id"))
    return [_row(run, part, cells[part.id], jobs.get(part.id)) for part in parts]


def _row(run: SuiteRun, part: Part, cells: dict[int, Cell], job_id: int | None) -> Row:
    names = part.progress.get("names", [])
    row = Row(part, total=max(len(names), max(cells, default=-1) + 1))
    row.failed = sum(cell.state == "failed" for cell in cells.values())
    if part.complete:
        ran = any(cell.state != "skipped" for cell in cells.values())
        row.state = "failed" if row.failed else "passed" if ran else "skipped"
    elif not run.active:
        row.state = run.state
    elif job_id:
        row.state = "running"
        for log in launching.logs(part.definition, job_id)[:1]:
            total, states = live_states(log)
            row.total = max(row.total, total)
            cells |= {index: Cell(index, name, state, True) for index, (state, name) in states.items()}
    row.cells = [
        cells.get(position) or Cell(position, names[position] if position < len(names) else "", "pending")
        for position in range(min(row.total, MAX_CELLS))
    ]
    return row

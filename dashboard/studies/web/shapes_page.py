"""What the page of a sweep over shapes shows."""

from typing import Any

from django.core.paginator import Paginator
from django.http import QueryDict

from tuner.shapes import vllm
from tuner.shapes.answer import Answer, Row
from tuner.shapes.export.lookups import row_document

from ..kind import SWEEPS
from ..models import Sweep
from ..shapes import answers

ROWS_PER_PAGE = 50
SHOWN = {"held-out": lambda row: row.held_out, "missing": lambda row: not row.checked}


def cursor(sweep: Sweep) -> object:
    return sweep.state, SWEEPS.message(sweep), answers.progress(answers.search_of(sweep))


def context(sweep: Sweep, query: QueryDict) -> dict[str, Any]:
    search = answers.search_of(sweep)
    answer, summary = answers.summary(search)
    shown = query.get("show", "")
    rows: list[Row] = sorted(filter(SHOWN.get(shown), answer.rows), key=lambda row: -row.shape.weight)
    page = Paginator(rows, ROWS_PER_PAGE).get_page(query.get("page"))
    total = sum(row.shape.weight for row in answer.rows)
    return {
        "work": sweep,
        "status": SWEEPS.status(sweep),
        "message": SWEEPS.message(sweep),
        "shapes": answers.progress(search) | summary,
        "warnings": summary["warnings"],
        "leaves": _leaves(answer),
        "page": page,
        "shown": shown if shown in SHOWN else "",
        "lacking": len(answer.rows) - summary["checked"],
        "rows": [row_document(answer, row) | {"share": row.shape.weight / total} for row in page],
        "has_library": search.backend in ("c", "cuda"),
        "has_vllm": bool(answer.variants) and vllm.suits(answer.variants[0]),
    }


def _leaves(answer: Answer) -> list[dict[str, Any]]:
    """Each with its rule, its variants as far as a shape needed them, and how many shapes reach it."""
    reached: dict[int, list[Row]] = {}
    for row in answer.rows:
        reached.setdefault(id(answer.tree.leaf(row.shape.sizes)), []).append(row)
    leaves = []
    for rule, leaf in answer.tree.leaves() if answer.variants else ():
        rows = reached.get(id(leaf), [])
        used = {row.checked.variant for row in rows if row.checked}
        others = [each for each in leaf.order[1:] if each in used]
        leaves.append({"rule": rule, "variant": leaf.order[0], "others": others, "shapes": len(rows)})
    return leaves

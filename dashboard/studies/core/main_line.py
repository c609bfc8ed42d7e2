"""Which studies speak for a kernel, when some were run on branches or at older commits."""

from collections.abc import Iterable, Sequence

from ..models import Study


def of(studies: Iterable[Study]) -> list[Study]:
    """The main line's. Uncommitted changes are an experiment: they count only where no commit was tuned."""
    found = [study for study in studies if study.main_line]
    committed = {_case(study) for study in found if study.provenance.get("commit") and not _dirty(study)}
    return [study for study in found if not (_dirty(study) and _case(study) in committed)]


def is_experiment(study: Study) -> bool:
    """Whether it would be the main line's, had its changes been committed."""
    if not (study.main_line and _dirty(study)):
        return False
    same = Study.objects.included().filter(pool_id=study.pool_id, name=study.name, winner__isnull=False)
    return study not in of([study, *same.only("provenance", "device_model", "sizes")])


def current(studies: Sequence[Study], branch: str = "") -> list[Study]:
    """Of one kernel's studies on one device model, in the order given.

    The main line's, or all where it has none. A `branch`'s own replace them at the sizes that it has tuned.
    """
    # A comparison retunes code that nobody may ever ship.
    studies = [study for study in studies if "comparison" not in study.provenance]
    found = of(studies) or studies
    own = [study for study in studies if branch and study.provenance.get("branch") == branch]
    replaced = {_sizes(study) for study in own}
    found = [*own, *(study for study in found if _sizes(study) not in replaced)]
    latest: dict[object, tuple[int, int]] = {}
    for study in found:
        latest[_sizes(study)] = max(latest.get(_sizes(study), (0, 0)), _age(study))
    # Tuning an old commit, as a search for a slowdown does, must not bring its answer back.
    return [study for study in found if _age(study) in ((0, 0), latest[_sizes(study)])]


def answer(studies: Sequence[Study]) -> list[Study]:
    """Of studies at one size, newest first: the one whose winner `/api/best` serves, if there is any."""
    found = current(studies)
    # Only studies of the newest source and compiler can be ranked against each other.
    return fastest([study for study in found if study.fingerprint == found[0].fingerprint])


def fastest(studies: Sequence[Study]) -> list[Study]:
    return sorted(studies, key=lambda study: study.objective.cost(study.winner_value or 1))[:1]


def _dirty(study: Study) -> bool:
    return study.provenance.get("dirty", False)


def _case(study: Study) -> object:
    return study.device_model, _sizes(study)


def _sizes(study: Study) -> object:
    return frozenset(study.sizes.items())


def _age(study: Study) -> tuple[int, int]:
    return study.provenance.get("committed_at", 0), study.provenance.get("depth", 0)

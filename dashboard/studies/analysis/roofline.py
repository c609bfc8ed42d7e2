"""Where a study's trials lie under their device's roof."""

import math
from dataclasses import replace
from functools import cached_property

from dashboard.fleet.models import Device
from dashboard.rooflines import calibrations
from tuner.errors import InputError
from tuner.findings.advice import informed
from tuner.roofline import Operator, Position, Roof, choose_roof, datasheet, place
from tuner.roofline.tensor import precision_of, with_peak

from ..core import job_specs
from ..models import Study, Trial

_CORES_OF_NOISE = 0.15


class Placer:
    def __init__(self, study: Study) -> None:
        self._study = study
        uncounted = (
            "Its owner can set its FLOPs and bytes under “Notes and settings”."
            if study.imported
            else "It needs `flops` in the problem file."
        )
        if study.scoring and not study.objective.is_time:
            uncounted = "It needs time as the first objective."
        self.lack = "" if study.workload else uncounted
        """Why trials have no position, once that is known."""

    @cached_property
    def roofs(self) -> list[Roof]:
        study = self._study
        if not study.device_model:
            return []
        if study.traits.recorded:
            # A recording names its device only in its file name.
            roof = datasheet(job_specs.template(study).kernel.source.rpartition("__")[2])
            self.lack = "" if roof else "No datasheet matches the recording's file name."
            return [roof] if roof else []
        used = study.checks.order_by("id").values_list("device_id", flat=True).first()
        siblings = Device.objects.filter(agent__pool_id=study.pool_id, model=study.device_model)
        probed = siblings.filter(calibrations__state__in=["measured", "disturbed"]).values_list(
            "id", flat=True
        )
        for device in sorted(set(probed), key=lambda device: device != used):
            if roofs := calibrations.current_roofs(device):
                return roofs
        roof = datasheet(study.device_model)
        self.lack = "" if roof else "The device's roofs have not been measured yet."
        return [roof] if roof else []

    def precision_of(self, trial: Trial) -> str:
        return precision_of((self._study.workload or {}).get("precision", "float32"), trial.figures)

    def roof_of(self, trial: Trial) -> Roof | None:
        return self._noted_roof(trial)[0]

    def _noted_roof(self, trial: Trial) -> tuple[Roof | None, str]:
        if not self.roofs:
            return None, ""
        # An average, rounded up: a kernel that keeps 1.4 cores busy can pass the roof of one.
        busy = trial.figures.get("threads")
        threads = math.ceil(busy - _CORES_OF_NOISE) if isinstance(busy, int | float) else 0
        return with_peak(choose_roof(self.roofs, threads), self.precision_of(trial))

    def place(self, trial: Trial, milliseconds: float | None = None) -> Position | None:
        milliseconds = (milliseconds or trial.value) if self._study.workload else None
        if not milliseconds or trial.flops is None or not trial.bytes:
            return None
        roof, note = self._noted_roof(trial)
        if not roof:
            return None
        try:
            position = place(
                flops=trial.flops,
                bytes=trial.bytes,
                seconds=milliseconds / 1000,
                roof=roof,
                **(self._study.workload or {}) | {"precision": self.precision_of(trial)},
            )
        except InputError as error:
            self.lack = f"It cannot be placed on the roofline: {error}."
            return None
        return informed(replace(position, note=f"{position.note} {note}".strip()), trial.figures)


def as_operator(study: Study) -> Operator | None:
    """Its best configuration, as one kernel of a whole program. It gets the roof that its own page shows."""
    trial, value = study.winner or study.leader, study.winner_value or study.leader_value
    if not (study.workload and trial and value and trial.bytes) or trial.flops is None:
        return None
    workload, placer = study.workload, Placer(study)
    return Operator(
        str(study),
        trial.flops,
        trial.bytes,
        value / 1000,
        placer.precision_of(trial),
        roof=placer.roof_of(trial),
        cached_bytes=None if workload["cold"] else workload["working_set_bytes"],
    )

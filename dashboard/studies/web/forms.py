import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django import forms
from django.core.files.uploadedfile import UploadedFile

from dashboard.accounts.models import User
from dashboard.common import units
from dashboard.common.web.uploads import by_path
from dashboard.fleet.models import Device, Pool
from tuner.errors import InputError
from tuner.messages import quote
from tuner.problem import Problem, ProblemFiles, parse_problem
from tuner.search import DEFAULT_STRATEGY, STRATEGIES
from tuner.shapes.file import read_shapes
from tuner.shapes.plan import DEFAULT_VARIANTS, MAX_VARIANTS

from ..core import job_specs
from ..core.problems import files_of
from ..engine import examples, hardware, submission, sweeps
from ..models import Study, Sweep
from ..options import (
    DEFAULT_BUDGET,
    MAX_BUDGET,
    MAX_PRIORITY,
    MAX_TIME_LIMIT,
    Options,
    Sizes,
    default_budget,
    parse_sizes,
)
from ..shapes import submission as shape_submission
from .editors import Editors


class StudyForm(forms.Form):
    """Its files are no fields of it: see `Editors`."""

    example = forms.ChoiceField(
        required=False, widget=forms.HiddenInput, choices=lambda: [(name, name) for name in examples.names()]
    )
    clone = forms.IntegerField(required=False, min_value=1, max_value=2**62, widget=forms.HiddenInput)

    pool = forms.ModelChoiceField(Pool.objects.none(), empty_label=None)
    budget = forms.IntegerField(
        min_value=1,
        max_value=MAX_BUDGET,
        required=False,
        help_text=f"Configurations to try. Default: {DEFAULT_BUDGET}, or all that a time limit allows.",
    )
    devices = forms.CharField(
        required=False, help_text="Part of a model's name. Several, with semicolons between, make a sweep."
    )
    sizes = forms.CharField(
        required=False, help_text="Such as n=512. Several, as in n=512; n=1024, make a sweep."
    )

    strategy = forms.ChoiceField(choices=[(name, name) for name in STRATEGIES], initial=DEFAULT_STRATEGY)
    seed = forms.IntegerField(min_value=0, initial=0, required=False)
    priority = forms.IntegerField(min_value=-MAX_PRIORITY, max_value=MAX_PRIORITY, initial=0, required=False)
    stop_at_roof = forms.FloatField(label="Stop at % of the roof", min_value=1, max_value=100, required=False)
    stop_below_gain = forms.FloatField(
        label="Stop below % of expected gain", min_value=0.01, max_value=100, required=False
    )
    time_limit = forms.FloatField(
        label="Time limit in seconds",
        min_value=0.001,
        max_value=MAX_TIME_LIMIT,
        required=False,
        help_text="For the search. Waiting and pauses do not count.",
    )
    variants = forms.IntegerField(
        min_value=1,
        max_value=MAX_VARIANTS,
        required=False,
        help_text=f"For a table of shapes: at most this many. The default is {DEFAULT_VARIANTS}.",
    )
    shapes = forms.CharField(
        required=False,
        widget=forms.Textarea(
            {"rows": 3, "placeholder": "m,n,weight\n1,4096,120\n512,4096,3", "spellcheck": "false"}
        ),
        help_text="A table with a column for each size, and perhaps a weight. It makes one sweep.",
    )
    cold = forms.BooleanField(label="Do not learn from earlier studies", required=False)
    remeasure = forms.BooleanField(label="Measure again what is already known", required=False)

    MAIN = ("pool", "budget", "time_limit", "devices", "sizes")
    MORE = (
        "strategy",
        "seed",
        "priority",
        "stop_at_roof",
        "stop_below_gain",
        "cold",
        "remeasure",
        "variants",
        "shapes",
    )

    def __init__(self, user: User, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.label_suffix = ""
        self._user = user
        self.fields["pool"].queryset = Pool.objects.open_to(user)  # type: ignore[attr-defined]

    def main_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in self.MAIN]

    def more_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in self.MORE]

    def more_are_set(self) -> bool:
        """As in a clone. They then start unfolded."""
        return any((each.value() or None) != (each.field.initial or None) for each in self.more_fields())

    def submit(self, uploads: list[UploadedFile]) -> Study | Sweep:
        data = self.cleaned_data
        options = {
            "budget": data["budget"] or default_budget(data["time_limit"]),
            "time_limit": data["time_limit"],
            "strategy": data["strategy"],
            "warm_start": not data["cold"],
            "remeasure": data["remeasure"],
            **{name: data[name] or 0 for name in ("seed", "priority")},
            **{name: data[name] and data[name] / 100 for name in ("stop_at_roof", "stop_below_gain")},
        }
        devices, sizes = self._cases()
        files = self.editors(uploads).files()
        if data["shapes"]:
            choices = shape_submission.ShapeChoices("Shapes", data["shapes"].encode(), data["variants"])
            search = shape_submission.draft(
                self._user, data["pool"], files, Options(**options), choices, sizes, devices
            )
            return shape_submission.submit(search, options["priority"])
        if data["variants"]:
            raise InputError("variants are for a sweep over shapes; fill in Shapes, or leave Variants empty")
        _parse_cases(files, sizes if len(sizes) > 1 else [])
        if len(devices) > 1 or len(sizes) > 1:
            return sweeps.submit(self._user, data["pool"], files, Options(**options), sizes, devices)
        single = Options(**options, device="".join(devices), sizes=sizes[0] if sizes else {})
        return submission.submit(self._user, data["pool"], files, single)

    def preview(self, uploads: list[UploadedFile]) -> dict[str, Any]:
        """How large the space is and what would run it. All sizes are checked, and the first is counted."""
        devices, sizes = self._cases()
        editors = self.editors(uploads)
        files = editors.files()
        table = self.cleaned_data["shapes"]
        if shapes := read_shapes(table.encode(), "Shapes", files) if table else []:
            sizes = [shapes[0].sizes | (sizes[0] if sizes else {})]
        problem = _parse_cases(files, sizes or [{}])[0]
        counted = problem.space.count()
        pool, template = self.cleaned_data["pool"], job_specs.template_of(problem, {}, 0)
        runners, lacks = [], []
        for wanted in devices[: sweeps.MAX_STUDIES] or [""]:
            study = Study(pool=pool, backend=problem.backend, template=template, wanted_device=wanted)
            try:
                runners.append(hardware.devices_for(study))
            except hardware.Unavailable as lack:
                lacks.append(str(lack))
        usable = Device.objects.usable().filter(agent__pool=pool).exclude(kind=Device.Kind.BUILDER)
        able = {device.model for device in usable if problem.backend in device.backends}
        return {
            "problem": problem,
            "unused": editors.unused(files),
            "legal": problem.space.estimate() if counted is None else counted,
            "estimated": counted is None,
            "studies": max(len(devices), 1) * max(len(sizes), 1),
            "shapes": len(shapes),
            "runners": runners,
            "others": sorted(able - {each[0].model for each in runners}) if runners else [],
            "lacks": list(dict.fromkeys(lacks)),
        }

    def _cases(self) -> tuple[list[str], list[Sizes]]:
        devices, cases = (
            [part.strip() for part in self.cleaned_data[name].split(";") if part.strip()]
            for name in ("devices", "sizes")
        )
        for case in cases:
            if len(names := re.findall(r"(\w+)\s*=", case)) != len(set(names)):
                raise InputError(f"{quote(case)} gives a size twice; for a sweep, write n=256; n=1024")
        return devices, [parse_sizes([case]) for case in cases]

    def _origin(self) -> ProblemFiles | None:
        """The study or the example that the form was filled from."""
        if study_id := self.cleaned_data.get("clone"):
            study = Study.objects.visible_to(self._user).filter(id=study_id).first()
            if study is None or study.imported:
                raise InputError(f"there is no study {study_id} to clone")
            return files_of(study)
        return examples.load(self.cleaned_data["example"]) if self.cleaned_data.get("example") else None

    def editors(self, uploads: list[UploadedFile]) -> Editors:
        """Also of a form with errors in its other fields."""
        self.is_valid()
        editors = Editors.sent(self.data, self._origin())  # type: ignore[arg-type]
        editors.open(by_path(uploads))
        return editors


def _parse_cases(files: ProblemFiles, cases: list[Sizes]) -> list[Problem]:
    """A sweep's error says which case it is in."""
    problems = []
    for sizes in cases[: sweeps.MAX_STUDIES]:
        try:
            problems.append(parse_problem(files, sizes))
        except InputError as error:
            if len(cases) == 1:
                raise
            raise InputError(f"{error} (with {units.settings_text(sizes)})") from None
    return problems


def example_fields(name: str) -> dict[str, Any]:
    return {"example": name} if name in examples.names() else {}


def cloned_fields(study: Study) -> dict[str, Any]:
    files = files_of(study)
    # The field overrules the file, so it holds only the sizes that the study had changed.
    written: Mapping[str, object] = {}
    with suppress(InputError):  # It may be valid only at the study's sizes.
        written = parse_problem(files, {}).sizes
    return {
        **{name: getattr(study, name) for name in ("pool", "strategy", "seed", "remeasure")},
        **{
            name: (share := getattr(study, name)) and round(share * 100, 6)
            for name in ("stop_at_roof", "stop_below_gain")
        },
        "time_limit": study.time_limit,
        "budget": None if study.time_limit and study.budget == MAX_BUDGET else study.budget,
        "clone": study.id,
        "devices": study.wanted_device,
        "sizes": ",".join(
            f"{name}={value}" for name, value in study.sizes.items() if value != written.get(name)
        ),
        "priority": study.queue.priority,
        "cold": not study.warm_start,
    }

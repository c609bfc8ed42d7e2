from typing import Any

from django.db import models
from django.urls import reverse
from django.utils import timezone

from dashboard.accounts.models import User
from dashboard.common.db.prepared import prepared
from dashboard.common.fields import OrderedJSONField
from dashboard.fleet.models import Device, Pool, Queue
from dashboard.work.models import Work
from tuner.objective import TIME, Objective
from tuner.problem.backends import BACKENDS, Traits

from . import shape_models  # noqa: F401 - Django looks for models in this module alone

BULKY = ("text", "requested", "insight")
"""A study's fields that most readers can do without."""


class Sweep(Work):
    """One problem, tuned for each of several sizes and device models, or for a file of shapes."""

    class State(models.TextChoices):
        TUNING = "tuning"
        COMPARING = "comparing", "Trying the winners everywhere"
        FINISHED = "finished"
        FAILED = "failed"
        CANCELLED = "cancelled"

    ACTIVE = (State.TUNING, State.COMPARING)

    state = models.CharField(max_length=16, choices=State, default=State.TUNING)
    over_shapes = models.BooleanField(default=False, help_text="It has a `ShapeSearch`, and no studies.")
    queue = models.OneToOneField(Queue, models.PROTECT, null=True, help_text="Only over shapes.")


class StudyQuerySet(models.QuerySet["Study"]):
    def visible_to(self, user: User) -> "StudyQuerySet":
        return self.filter(pool__in=Pool.objects.visible_to(user))

    def active(self) -> "StudyQuerySet":
        return self.filter(state__in=Study.ACTIVE)

    def included(self) -> "StudyQuerySet":
        """Those that models, look-ups and later searches may use."""
        return self.filter(excluded=False)

    def timed(self) -> "StudyQuerySet":
        """Those whose objective is a time."""
        return self.filter(unit=TIME.unit, maximise=TIME.maximise)

    def imported(self) -> "StudyQuerySet":
        return self.filter(backend=Study.Import.DONE)

    def not_imported(self) -> "StudyQuerySet":
        return self.exclude(backend__in=Study.Import)


class StudyManager(models.Manager["Study"]):
    def get_queryset(self) -> models.QuerySet["Study"]:
        """A study whose trials are still being imported, or deleted, is hidden from all but `importing`."""
        return super().get_queryset().exclude(backend=Study.Import.UNDER_WAY)

    def importing(self) -> models.QuerySet["Study"]:
        return super().get_queryset().filter(backend=Study.Import.UNDER_WAY)

    def locked(self, study_id: int) -> "Study":
        """Every change to a study or its trials starts here, inside a transaction."""
        if not (found := _locked(study_id)):
            raise Study.DoesNotExist
        return found[0]


class Study(Work):
    class State(models.TextChoices):
        WAITING = "waiting"
        RUNNING = "running"
        JUDGING = "judging"
        FINISHED = "finished"
        FAILED = "failed"
        CANCELLED = "cancelled"

    class Verdict(models.TextChoices):
        FASTER = "faster"
        TIE = "tie"

    class Import(models.TextChoices):
        """Imported results ran on no back end of ours, so `backend` holds how far their import is."""

        UNDER_WAY = "importing"
        DONE = "imported"

    ACTIVE = (State.WAITING, State.RUNNING, State.JUDGING)

    queue = models.OneToOneField(Queue, models.PROTECT)
    sweep = models.ForeignKey(Sweep, models.CASCADE, null=True, related_name="studies")
    follows = models.ForeignKey(
        "self", models.SET_NULL, null=True, related_name="+", help_text="Starts once that study has ended."
    )

    # The problem.
    file_name = models.CharField(max_length=255)
    text = models.TextField()
    files = OrderedJSONField(help_text="Path to digest.")
    sizes = OrderedJSONField()
    backend = models.CharField(max_length=40)
    repeatable = models.BooleanField()
    metric = models.CharField(max_length=200, default=TIME.name)
    unit = models.CharField(max_length=200, default=TIME.unit, blank=True)
    maximise = models.BooleanField(default=False)
    scoring = models.TextField(
        blank=True, help_text="Its metrics, objectives and bounds. See `core/goals.py`."
    )
    template = models.TextField(help_text="A measuring job, to be filled in with each candidate.")
    workload = OrderedJSONField(null=True, help_text="What the roofline needs besides FLOPs and bytes.")
    provenance = OrderedJSONField(default=dict, help_text="Its commit and software: `core/provenance.py`.")

    # What the user chose.
    strategy = models.CharField(max_length=40)
    seed = models.BigIntegerField()
    budget = models.PositiveIntegerField()
    wanted_device = models.CharField(max_length=200, blank=True)
    warm_start = models.BooleanField()
    remeasure = models.BooleanField()
    stop_at_roof = models.FloatField(null=True)
    stop_below_gain = models.FloatField(null=True)
    time_limit = models.FloatField(null=True, help_text="Seconds of work after which the search ends.")
    requested = OrderedJSONField(default=list, help_text="Configurations to try before the search's own.")

    # Fixed when it starts, so that all of its results can be ranked together.
    device_model = models.CharField(max_length=200, blank=True)
    run_need = models.TextField(blank=True)
    build_need = models.TextField(blank=True)
    fingerprint = models.CharField(max_length=64, blank=True, help_text="Equal where results are comparable.")
    space_size = models.BigIntegerField(null=True, help_text="Its legal configurations, unless very many.")
    related = OrderedJSONField(default=list, help_text="The studies that warm its search.")

    # How it stands.
    state = models.CharField(max_length=16, choices=State, default=State.WAITING, db_index=True)
    paused = models.BooleanField(default=False)
    message = models.TextField(blank=True, help_text="Why it waits, or why it failed.")
    stop_reason = models.TextField(blank=True, help_text="Why the search ended short of its budget.")
    revision = models.BigIntegerField(default=0, help_text="Rises with every change. Readers resume from it.")
    trial_count = models.PositiveIntegerField(default=0)
    retried_through = models.PositiveIntegerField(
        default=0, help_text="Abandoned trials up to this number have had their second round of tries."
    )
    baseline_artifact = models.CharField(max_length=64, blank=True)
    baseline_seconds = models.FloatField(null=True, help_text="How long its measuring job took.")
    leader = models.ForeignKey("Trial", models.SET_NULL, null=True, related_name="+")
    leader_value = models.FloatField(null=True)
    drift = OrderedJSONField(default=dict, help_text="Per device, what its costs are divided by at present.")
    insight = OrderedJSONField(default=dict)
    ended_at = models.DateTimeField(null=True)
    worked_seconds = models.FloatField(default=0.0, help_text="Spent running, up to `working_since`.")
    working_since = models.DateTimeField(null=True, help_text="Empty while it waits, is paused or has ended.")

    # The verdict, from fresh samples.
    verdict = models.CharField(max_length=16, choices=Verdict, blank=True)
    verdict_note = models.TextField(blank=True)
    winner = models.ForeignKey("Trial", models.SET_NULL, null=True, related_name="+")
    winner_value = models.FloatField(null=True)
    baseline_value = models.FloatField(null=True)
    speedup = models.FloatField(null=True)
    speedup_low = models.FloatField(null=True)
    speedup_high = models.FloatField(null=True)
    warnings = OrderedJSONField(default=dict, help_text="Topic to text. See `core/warnings.py`.")

    # What people wrote on it.
    notes = models.TextField(blank=True)
    tags = models.TextField(blank=True, help_text="Words, with a space between them.")
    archived = models.BooleanField(default=False)
    excluded = models.BooleanField(
        default=False, help_text="Its results are wrong, so nothing learns from them."
    )

    objects = StudyManager.from_queryset(StudyQuerySet)()

    class Meta(Work.Meta):
        verbose_name_plural = "studies"

    @property
    def status(self) -> str:
        if not self.active:
            return self.state
        return "paused" if self.paused else self.State.WAITING if self.message else self.state

    @property
    def planned(self) -> int:
        """The trials that it is to run: its budget, its whole space, or what its pace allows in its time."""
        most = min(self.budget, self.space_size or self.budget)
        if not self.time_limit:
            return most
        ahead = max(self.time_limit / max(self.elapsed_seconds, 1), 1) if self.active else 1
        return min(most, max(round(self.trial_count * ahead), 1))

    @property
    def seconds_left(self) -> float | None:
        """Of its time limit, while it searches."""
        searching = self.time_limit and self.state in (self.State.WAITING, self.State.RUNNING)
        return max((self.time_limit or 0) - self.elapsed_seconds, 0) if searching else None

    @property
    def elapsed_seconds(self) -> float:
        now = timezone.now()
        return self.worked_seconds + (now - (self.working_since or now)).total_seconds()

    @property
    def speedup_text(self) -> str:
        """Of a winner that beat the baseline. Less energy or a smaller error is not "faster"."""
        return f"{self.speedup:.2f}× {'faster' if self.objective.is_time else 'better'}"

    @property
    def traits(self) -> Traits:
        """Its back end's. An imported study has no back end, and gets the defaults."""
        return BACKENDS.get(self.backend, Traits())

    @property
    def origin(self) -> str:
        if self.imported:
            return Trial.Origin.IMPORTED
        return Trial.Origin.REPLAYED if self.traits.recorded else Trial.Origin.MEASURED

    @property
    def imported(self) -> bool:
        """Another tool's results. It has no problem file, no baseline and no verdict."""
        return self.backend in (self.Import.UNDER_WAY, self.Import.DONE)

    @property
    def main_line(self) -> bool:
        """False if it was run on a branch, or on trial in a comparison."""
        return self.provenance.get("main_line", True)

    @property
    def baseline(self) -> "Trial | None":
        return None if self.imported else self.trials.filter(number=Trial.BASELINE).first()

    @property
    def objective(self) -> Objective:
        return Objective(self.metric, self.unit, self.maximise)

    @objective.setter
    def objective(self, objective: Objective) -> None:
        self.metric, self.unit, self.maximise = objective.name, objective.unit, objective.maximise


@prepared
def _locked(study_id: int) -> Any:
    return Study.objects.select_for_update().defer(*BULKY).filter(id=study_id)


class TrialQuerySet(models.QuerySet["Trial"]):
    def done(self) -> "TrialQuerySet":
        return self.filter(state=Trial.State.DONE)

    def open(self) -> "TrialQuerySet":
        return self.filter(outcome="", state__in=Trial.OPEN)

    def unmeasured(self) -> "TrialQuerySet":
        return self.filter(outcome="", state=Trial.State.ABANDONED)

    def best_first(self, study: Study) -> "TrialQuerySet":
        return self.filter(value__isnull=False).order_by(study.objective.best_first("value"), "number")


class Trial(models.Model):
    """One configuration of a study."""

    class State(models.TextChoices):
        BUILDING = "building"
        MEASURING = "measuring"
        DONE = "done"
        # The fleet could not measure it. It uses no budget and teaches nothing.
        ABANDONED = "abandoned"

    class Origin(models.TextChoices):
        MEASURED = "measured"
        REPLAYED = "replayed"
        IMPORTED = "imported"
        TWIN = "twin", "Same binary and launch as another trial"
        REUSED = "reused", "Measured by an earlier study"

    OPEN = (State.BUILDING, State.MEASURING)
    BASELINE = 1
    """The baseline's number."""
    CUT_OFF = "the study ended first"
    """The reason of a trial that was under way when its study was cancelled or failed."""

    study = models.ForeignKey(Study, models.CASCADE, related_name="trials", db_index=False)
    number = models.PositiveIntegerField()
    revision = models.BigIntegerField()
    config = OrderedJSONField()
    config_key = models.CharField(max_length=32)
    candidate = models.TextField(blank=True, help_text="Its launch, with every expression resolved.")
    predicted = models.FloatField(null=True, help_text="By the cost model, before it was measured.")
    flops = models.FloatField(null=True)
    bytes = models.FloatField(null=True)

    state = models.CharField(max_length=16, choices=State)
    artifact = models.CharField(max_length=64, blank=True)
    launch_key = models.CharField(max_length=32, blank=True, help_text="Equal for twins.")
    reuse_key = models.CharField(max_length=32, blank=True, help_text="How later studies find its result.")
    origin = models.CharField(max_length=16, choices=Origin)
    copied_from = models.ForeignKey("self", models.SET_NULL, null=True, related_name="copies")

    outcome = models.CharField(max_length=16, blank=True)
    value = models.FloatField(null=True, help_text="The samples' median, corrected for drift.")
    drift = models.FloatField(default=1.0)
    samples = OrderedJSONField(default=list)
    batch = models.PositiveIntegerField(default=1)
    stopped_early = models.BooleanField(default=False)
    disturbances = OrderedJSONField(default=list)
    figures = OrderedJSONField(default=dict)
    reason = models.TextField(blank=True)
    outputs_key = models.CharField(max_length=32, blank=True, help_text="Equal where wrong outputs agree.")
    log = models.TextField(blank=True)
    device = models.ForeignKey(Device, models.SET_NULL, null=True, related_name="+")
    build_seconds = models.FloatField(default=0.0)
    measure_seconds = models.FloatField(default=0.0)
    finished_at = models.DateTimeField(null=True)

    objects = TrialQuerySet.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["study", "number"], name="one_trial_per_number"),
            models.UniqueConstraint(fields=["study", "config_key"], name="one_trial_per_config"),
        ]
        indexes = [
            models.Index(fields=["study", "revision"]),
            models.Index(fields=["study", "value", "number"]),
            models.Index(fields=["study", "launch_key"]),
            models.Index(fields=["reuse_key"]),
            models.Index(fields=["study"], condition=models.Q(outcome=""), name="unfinished_trials"),
        ]

    def __str__(self) -> str:
        return f"trial {self.number} of study {self.study_id}"

    def get_absolute_url(self) -> str:
        return reverse("trial", args=[self.study_id, self.number])

    @property
    def is_baseline(self) -> bool:
        return self.number == self.BASELINE and self.origin != self.Origin.IMPORTED

    @property
    def status(self) -> str:
        return self.outcome or self.state


class BaselineCheck(models.Model):
    """The baseline, measured again to see whether a device still gives the same answer."""

    study = models.ForeignKey(Study, models.CASCADE, related_name="checks")
    device = models.ForeignKey(Device, models.CASCADE, related_name="+")
    value = models.FloatField(null=True)
    failure = models.TextField(blank=True)
    disturbed = models.BooleanField(default=False)
    seconds = models.FloatField(default=0.0)
    finished_at = models.DateTimeField(null=True)
    reviewed = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"check {self.pk} of study {self.study_id}"


class Comparison(models.Model):
    """Fresh, interleaved samples of the baseline and the finalists on one device.

    With a `look` of 0, it is of the leading trials during the search: see `judging/retiming.py`.
    """

    study = models.ForeignKey(Study, models.CASCADE, related_name="comparisons")
    numbers = OrderedJSONField(help_text="The trials, with the baseline first.")
    look = models.PositiveIntegerField()
    samples = OrderedJSONField(null=True)
    disturbances = OrderedJSONField(default=list)
    metrics = OrderedJSONField(
        default=list, help_text="Per trial: the median of each of the study's metrics."
    )
    speedups = OrderedJSONField(default=list, help_text="Per finalist: estimate, low and high.")
    device = models.ForeignKey(Device, models.SET_NULL, null=True, related_name="+")
    current = models.BooleanField(default=True, help_text="False once a later one has replaced it.")

    def __str__(self) -> str:
        return f"comparison {self.pk} of study {self.study_id}"


class Inspection(models.Model):
    """A closer look at one trial, taken on request."""

    class Kind(models.TextChoices):
        LISTINGS = "listings"
        PROFILE = "profile"

    class State(models.TextChoices):
        WAITING = "waiting"
        DONE = "done"
        FAILED = "failed"

    JOBS = ("inspection.listings", "inspection.build", "inspection.profile")
    """They outlast the study's search."""

    trial = models.ForeignKey(Trial, models.CASCADE, related_name="inspections", db_index=False)
    kind = models.CharField(max_length=16, choices=Kind)
    state = models.CharField(max_length=16, choices=State)
    content = OrderedJSONField(
        default=dict, help_text="Listings by name, or a profile's counters and source."
    )
    message = models.TextField(blank=True, help_text="Why it failed.")
    requested_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["trial", "kind"], name="one_inspection_per_kind")]

    def __str__(self) -> str:
        return f"{self.kind} of {self.trial}"

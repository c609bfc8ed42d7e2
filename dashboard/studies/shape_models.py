"""What is stored of a sweep over a file of shapes."""

from django.db import models

from dashboard.common.fields import OrderedJSONField
from tuner.objective import Objective


class ShapeSearch(models.Model):
    """What a sweep over shapes has in place of studies."""

    AS_STUDY = (
        *("file_name", "text", "files", "backend", "repeatable", "metric", "unit", "maximise", "template"),
        *("provenance", "seed", "budget", "wanted_device"),
    )
    """These fields are as in a study. The template is that of the heaviest shape."""
    PROGRESS = (
        *("device_model", "run_need", "build_need", "message", "planned", "held_out"),
        *("plan", "plans", "outcome", "ended_at"),
    )

    sweep = models.OneToOneField("Sweep", models.CASCADE, primary_key=True, related_name="shape_search")
    file_name = models.CharField(max_length=255)
    text = models.TextField()
    files = OrderedJSONField()
    backend = models.CharField(max_length=40)
    repeatable = models.BooleanField()
    metric = models.CharField(max_length=200)
    unit = models.CharField(max_length=200, blank=True)
    maximise = models.BooleanField()
    template = models.TextField()
    provenance = OrderedJSONField(default=dict)
    seed = models.BigIntegerField()
    budget = models.PositiveIntegerField()
    wanted_device = models.CharField(max_length=200, blank=True)

    shapes = models.TextField(help_text="JSON: each one's sizes and weight.")
    shape_count = models.PositiveIntegerField()
    most_variants = models.PositiveIntegerField()
    hints = OrderedJSONField(default=list, help_text="Pairs of a shape and the configurations to try on it.")
    features = OrderedJSONField(default=list, help_text="What any of its shapes needs of an agent.")
    warnings = OrderedJSONField(default=dict)

    device_model = models.CharField(max_length=200, blank=True)
    run_need = models.TextField(blank=True)
    build_need = models.TextField(blank=True)
    message = models.TextField(blank=True, help_text="Why it waits, or why it failed.")
    planned = models.PositiveIntegerField(default=0, help_text="The measurements that the search may take.")
    held_out = OrderedJSONField(default=list)
    plan = OrderedJSONField(default=dict, help_text="The variants, the tree, and each shape's variant.")
    plans = models.PositiveIntegerField(default=0, help_text="How often the variants were chosen.")
    outcome = models.TextField(blank=True, help_text="Its answer in a few words, for lists.")
    ended_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return f"shapes of sweep {self.pk}"

    @property
    def objective(self) -> Objective:
        return Objective(self.metric, self.unit, self.maximise)


class ShapeBuild(models.Model):
    """It is under way until it has an artifact or a reason."""

    search = models.ForeignKey(ShapeSearch, models.CASCADE, related_name="builds", db_index=False)
    key = models.CharField(max_length=32)
    artifact = models.CharField(max_length=64, blank=True)
    outcome = models.CharField(max_length=16, blank=True, help_text="Empty if the fleet was at fault.")
    reason = models.TextField(blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["search", "key"], name="one_shape_build_per_key")]

    def __str__(self) -> str:
        return f"build {self.pk} of sweep {self.search_id}"


class ShapeRun(models.Model):
    """A few configurations, checked and timed in turns on one shape."""

    class State(models.TextChoices):
        WAITING = "waiting"
        RUNNING = "running"
        DONE = "done"

    OPEN = (State.WAITING, State.RUNNING)

    search = models.ForeignKey(ShapeSearch, models.CASCADE, related_name="runs", db_index=False)
    stage = models.CharField(max_length=16, help_text="See `tuner/shapes/runs.py`.")
    shape = models.PositiveIntegerField()
    configs = OrderedJSONField()
    state = models.CharField(max_length=16, choices=State, default=State.WAITING)
    baseline = models.PositiveIntegerField(null=True, help_text="Its position among the configurations.")
    artifacts = OrderedJSONField(default=list)
    results = OrderedJSONField(help_text="For each configuration: a value, or an outcome and a reason.")
    measurements = models.PositiveIntegerField(default=0)
    broken = models.BooleanField(default=False, help_text="The shape cannot be run at all.")
    reason = models.TextField(blank=True, help_text="Why it has no values.")
    warnings = OrderedJSONField(default=list)
    disturbed = models.BooleanField(default=False)

    class Meta:
        indexes = [models.Index(fields=["search", "state", "id"])]

    def __str__(self) -> str:
        return f"run {self.pk} of sweep {self.search_id}"

"""The shapes of the studies API, for its OpenAPI docs."""

from datetime import datetime
from typing import Any, Literal

from ninja import Field, Schema

from tuner.search import DEFAULT_STRATEGY, STRATEGIES

from .options import DEFAULT_BUDGET

Config = dict[str, bool | int | float | str]


class Submission(Schema):
    paths: list[str] = Field([], description="One for each of `files`, where they lie in folders.")
    stored: str = Field("", description="Files sent ahead to `/files`, as a JSON object of digests by path.")
    pool: str = Field("", description="Default: the first that you may use.")
    wait_for_hosts: bool = Field(True, description="If false, work that no connected host can do is refused.")
    budget: int = Field(DEFAULT_BUDGET, description="Distinct configurations, the baseline included.")
    time_limit: float | None = Field(None, description="Seconds to search for. It lifts the default budget.")
    seed: int = 0
    strategy: str = Field(DEFAULT_STRATEGY, description=", ".join(STRATEGIES))
    devices: list[str] = Field([], description="Part of a device model's name. A sweep takes several.")
    sizes: list[str] = Field([], description="Such as `m=512,n=1024`. In a sweep, each is one case.")
    priority: int = 0
    warm_start: bool = True
    remeasure: bool = Field(False, description="Also measure what an earlier study has measured.")
    stop_at_roof: float | None = Field(None, description="A share of the roof, such as 0.9.")
    stop_below_gain: float | None = Field(None, description="An expected gain, such as 0.01.")
    candidates: str = Field("", description="Configurations to try first, as a JSON list or a CSV table.")
    tags: str = Field("", description="Words, with spaces or commas between them.")
    provenance: str = Field("", description="JSON with `commit`, `branch`, `main_line` and so on.")
    request_id: str = Field("", description="Sending the same one again gives the same study.")


class SweepSubmission(Submission):
    variants: int | None = Field(None, description="With `shapes`: at most this many. Default: 8.")


class Extension(Schema):
    trials: int


class Progress(Schema):
    study: int
    name: str
    status: str = Field(description="waiting, running, paused, judging, finished, failed or cancelled")
    message: str = Field(description="Why it waits, or why it failed.")
    device: str
    sizes: dict[str, int | float | str]
    origin: str = Field(description="Where its figures come from.")
    metric: str
    unit: str
    budget: int
    seconds_left: float | None = Field(None, description="Of its time limit. `budget` is then a forecast.")
    done: int
    best_so_far: float | None
    verdict: str | None = Field(description="faster or tie")


class Result(Schema):
    number: int
    config: Config
    time_ms: float | None
    value: float | None = Field(description="The time, a command's own metric, or the first objective.")
    metrics: dict[str, float] = Field({}, description="Those that the problem asks for, by name.")
    roofline: dict[str, Any] | None


class FrontPoint(Schema):
    number: int
    config: Config
    metrics: dict[str, float]
    fresh: dict[str, float] | None = Field(description="The same from the final comparison, if it was in it.")


class Speedup(Schema):
    estimate: float
    low: float
    high: float


class Warned(Schema):
    warnings: list[str] = Field([], description="What to know before trusting the answer.")
    unmeasured: int = Field(0, description="Configurations that were proposed but not measured.")


class StudyOut(Warned, Progress):
    pool: str
    owner: str
    backend: str
    strategy: str
    seed: int
    problem_notes: list[str] = Field(description="What its T1 file asks for that is not done as asked.")
    tags: list[str] = []
    provenance: dict[str, Any] = Field(
        {}, description="Its commit, source digest, compiler, driver and libraries."
    )
    excluded: bool = False
    stop_reason: str
    verdict_note: str
    speedup: Speedup | None = Field(description="Of the best finalist, with its 95% interval.")
    best: Result | None
    baseline: Result | None
    objectives: list[dict[str, str]] = Field(
        [], description="Each one's name, unit and goal. The first decides."
    )
    bounds: list[str] = []
    front: list[FrontPoint] = Field(
        [], description="With several objectives: the trials that no other beats in all."
    )
    outcomes: dict[str, int]
    warm_started_from: list[int]
    model: dict[str, Any] = Field(description="Importance, expected gain and accuracy by batch.")


class TrialOut(Schema):
    number: int
    config: Config
    outcome: str | None
    time_ms: float | None
    value: float | None
    origin: str
    reason: str
    stopped_early: bool
    disturbances: list[str]
    figures: dict[str, int | float | str]


class TrialDetails(TrialOut):
    state: str
    samples: list[float]
    batch: int
    drift: float
    predicted: float | None
    log: str
    build_seconds: float | None = None
    measure_seconds: float | None = None
    finished_at: datetime | None = None
    roofline: dict[str, Any] | None


class Inspections(Schema):
    kind: Literal["listings", "profile"]
    trials: list[int] = Field(max_length=16)


class Finding(Schema):
    kind: str = Field(description="Such as spills, vector_width, occupancy, edge or roofline.")
    text: str
    parameter: str
    values: list[int | float] = Field(description="Of an edge: what to add to the parameter's list.")


class Explanation(Schema):
    study: int
    unit: str
    findings: list[Finding]
    trial: dict[str, Any] | None = Field(
        description="Its config, figures, profile, listings and counted roofline."
    )
    against: dict[str, Any] | None = Field(description="The same for the trial that it is held against.")
    diffs: dict[str, str] = Field({}, description="A unified diff of each listing.")


class SweepRow(Warned, Progress):
    speedup: float | None
    best: Result | None
    all_rounder_loss: float | None


class AllRounder(Schema):
    config: Config
    worst_loss: float


class SweepOut(Schema):
    sweep: int
    name: str
    status: str = Field(description="tuning, comparing, or finished once it has ended in any way.")
    state: str = Field("", description="waiting, running, paused, finished, failed or cancelled.")
    missing: list[dict[str, Any]] = Field(
        [], description="The cases without a winner: device, sizes and why."
    )
    studies: list[SweepRow]
    all_rounder: AllRounder | None
    shapes: dict[str, Any] | None = Field(
        None,
        description="Over a file of shapes: its progress, and then its variants, tree and held_out_loss.",
    )
    message: str = Field("", description="Over shapes: why it waits, or why it failed.")
    warnings: list[str] = Field([], description="What to know before trusting the answer.")


class ShapeRow(Schema):
    sizes: dict[str, int | float | str]
    weight: float
    held_out: bool
    variant: int | None
    config: Config | None
    value: float | None
    speedup: float | None = Field(description="Over the baseline.")
    loss: float | None = Field(description="If it was held out: how far it is behind `best_found`.")
    best_found: Config | None
    why: str = Field(description="Why it has no variant.")


class Best(Warned):
    config: Config
    time_ms: float | None
    value: float | None
    origin: str
    study: int | None
    device: str
    sizes: dict[str, int | float | str]
    exact: bool = Field(description="False if it is predicted, or for the nearest size that was tuned.")
    provenance: dict[str, Any] = Field({}, description="The study's commit, branch and software.")
    model: int | None = Field(None, description="The cost model. It and the rest are set if it is predicted.")
    low_ms: float | None = Field(None, description="With `high_ms`, the 90% interval.")
    high_ms: float | None = None
    failure_chance: float | None = None
    calibrated: bool | None = Field(None, description="False if the interval rests on assumptions.")

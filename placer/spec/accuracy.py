"""What `accuracy` finds: each run's prediction, and the scores."""

from pydantic import BaseModel


class Errors(BaseModel):
    """Sizes of relative errors."""

    count: int
    median: float
    mean: float
    p90: float
    worst: float
    bias: float
    """The median of the signed errors."""


class Verdicts(BaseModel):
    count: int
    right: float


class Scores(BaseModel):
    """A measure is None where no row bears on it."""

    step_time: Errors | None
    dense_since_2024: Errors | None
    dense_before_2024: Errors | None
    moe: Errors | None
    sweep_regret: Errors | None
    """In each sweep, how much slower the predicted best really ran than the true best."""
    allocated_memory: Errors | None
    ran_called_fits: Verdicts | None
    oom_called_so: Verdicts | None


MEASURES = {
    "dense_since_2024": "dense step time, 2024 on",
    "dense_before_2024": "dense step time, before 2024",
    "moe": "MoE step time",
    "sweep_regret": "a sweep's predicted best against its true best",
    "allocated_memory": "peak allocated memory",
    "ran_called_fits": "runs that ran, called `fits`",
    "oom_called_so": "runs that ran out of memory, called so",
}


class BadRun(BaseModel):
    """A row that cannot be read."""

    id: str
    error: str


class Prediction(BaseModel):
    """The first three are predicted. The rest are None where the row has no measurement."""

    id: str
    step_s: float
    peak_memory_gib: float
    fits: bool
    measured_step_s: float | None
    step_error: float | None
    """Predicted over measured, less 1."""
    memory_error: float | None
    """Predicted over measured peak allocated memory, less 1, on the rank that was measured."""
    stage_memory_gib: list[float] = []
    """The predicted peak of each pipeline rank."""


class Summary(BaseModel):
    rows: int
    refused: int
    core: Scores
    loose: Scores
    """Rows whose columns do not quite describe the run."""


class Accuracy(BaseModel):
    runs: list[Prediction | BadRun]
    summary: Summary

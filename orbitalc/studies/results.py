"""What a search and a study write as results.json.

Accuracies, their differences and reductions are fractions. Every interval is at 95%: over trials
in a search, and over subjects in a study, whose values are means of each subject's mean of seeds.
"""

from __future__ import annotations

from typing import Any, Literal, TypedDict

from orbitalc.analysis.cost import LayerCost

FORMAT_VERSION = 1
FULL = "Full"  # the name of the model that was neither pruned nor recovered

Metric = Literal["clean", "robust"]
Role = Literal["smallest", "most_robust", "fastest", "most_frugal"]
Outcome = Literal["holds", "same direction", "does not hold", "untested"]


class Estimate(TypedDict):
    value: float
    low: float
    high: float


class Screen(TypedDict):
    """On the screening trials. `robust` is against PGD20, and the changes are from Full."""

    clean: Estimate
    robust: Estimate
    clean_change: Estimate
    robust_change: Estimate


class Confirmation(TypedDict):
    """On the test trials. `robust` is the true union of all attacks."""

    clean: Estimate
    robust: Estimate
    certified: Estimate | None  # None below FP32, or if an operator has no bound


class Candidate(TypedDict):
    name: str  # Full, Full-clean, Full-TRADES, S25-raw, S25-clean, S25-TRADES-INT8 and so on
    reduction: float  # the share of filters removed
    recovery: str  # none, clean or trades
    precision: str  # fp32, fp16 or int8
    widths: dict[str, int]  # the filters left in each group
    parameters: int
    macs: int
    latency_us: float | None  # None if no target was timed
    energy_uj: float | None  # of the whole board for one trial; None without a power meter
    screen: Screen
    objections: list[str]  # the tolerances and budgets that it misses, as phrases
    feasible: bool  # pruned, with no objections. Those of full width are only controls
    certain: bool  # feasible even at the low ends of the intervals of both changes
    pareto: bool  # feasible, and no other feasible candidate is as good on every axis
    test: Confirmation | None  # a search confirms Full and the Pareto set, a study all
    file: str | None  # a search's ONNX file, relative to its folder


class Split(TypedDict):
    name: Literal["validation", "training", "test"]  # without validation trials, training screens
    trials: int  # in a study, the mean for one subject
    chance: float  # the accuracy of a constant answer


class SweepPoint(TypedDict):
    """Certified and attacked accuracy, between which the true robust accuracy lies."""

    eps: float
    certified: float | None
    robust: float


class Sweep(TypedDict):
    candidate: str
    points: list[SweepPoint]  # by rising eps, from 0, where both are the clean accuracy


class Transition(TypedDict):
    """How the test trials fare under attack against Full. A study pools subjects and seeds."""

    candidate: str
    trials: int
    rescued: int  # robust only with the candidate
    lost: int  # robust only with Full
    kept: int  # robust with both
    # The worst margin found with the candidate less that with Full, in logits, for each trial.
    rescued_shifts: list[float]
    lost_shifts: list[float]
    other_shifts: list[float]


class Layers(TypedDict):
    """The layers that cost anything, in Full and in the candidate."""

    candidate: str
    layers: list[LayerCost]


class Exploration(TypedDict):
    """What a search and each cohort of a study both have."""

    verdict: list[str]  # sentences, the most important first
    screen_split: Split
    test_split: Split | None  # None if the data has no test trials, so nothing was confirmed
    candidates: list[Candidate]  # by rising reduction; the first is Full
    points: dict[Role, str]  # each operating point's candidate; empty if none is feasible
    sweeps: list[Sweep]  # Full first; empty without test trials
    transitions: list[Transition]
    layers: list[Layers]
    notes: list[str]  # caveats that must be shown


class Run(TypedDict):
    """One subject and seed, with the operating points that its own screen chose."""

    subject: str
    seed: int
    epochs: dict[str, int]  # that each candidate was trained or recovered for
    fitting_trials: int
    screen_split: Split
    test_split: Split
    candidates: list[Candidate]
    points: dict[Role, str]


class Comparison(TypedDict):
    """A two-sided Wilcoxon signed-rank test of the subjects' test accuracies."""

    candidate: str
    baseline: str
    metric: Metric
    difference: Estimate  # the candidate less the baseline
    p: float
    better: int  # subjects
    worse: int
    equal: int  # these are left out of the test


class Finding(TypedDict):
    """A published claim, put to this cohort."""

    claim: str
    published: str  # the paper's evidence, such as "+6.74 points, p = 0.0039"
    measured: str  # this cohort's, in the same form
    outcome: Outcome  # "same direction" agrees in sign, but without the paper's significance


class PublishedFigure(TypedDict):
    candidate: str
    metric: Metric
    published: float
    measured: Estimate | None  # None if the study has no such candidate


class Cohort(Exploration):
    """The subjects and seeds of one data set, architecture and recipe."""

    dataset: str
    architecture: str
    recipe: str
    simulated: bool
    subjects: list[str]  # those whose every seed finished
    comparisons: list[Comparison]
    findings: list[Finding]
    published: list[PublishedFigure]
    runs: list[Run]


class Failure(TypedDict):
    """`architecture`, `recipe` and `seed` are None if the subject's data could not be read."""

    dataset: str
    subject: str
    architecture: str | None
    recipe: str | None
    seed: int | None
    error: str


class Record(TypedDict):
    format_version: int
    kind: Literal["search", "study"]
    title: str  # the model's name, or the study's
    simulated: bool  # some of the data is
    eps: float
    # Every setting, by its name as an option or in the TOML file. Values are numbers, text, None,
    # lists of those, or for a study's `datasets` a list of tables.
    settings: dict[str, Any]
    versions: dict[str, str]  # of orbitalc, Python and the libraries that do arithmetic


class SearchResult(Record, Exploration):
    data: str


class StudyResult(Record):
    verdict: list[str]
    statistics: str  # the tests and intervals, with the rule for zeros and ties
    publication: str | None  # where the findings and the published figures come from
    cohorts: list[Cohort]  # those in which a subject finished
    failures: list[Failure]

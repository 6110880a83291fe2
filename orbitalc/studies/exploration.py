"""The ORBITAL procedure on one trained model: prune, recover, screen and confirm."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field

from orbitalc.analysis.cost import cost_of
from orbitalc.analysis.groups import analyze
from orbitalc.graph import Array
from orbitalc.pipelines.decoder_training import Learning
from orbitalc.pipelines.model_data import chance
from orbitalc.studies import steps
from orbitalc.studies.jobs import Job, Product, Shared, Task
from orbitalc.studies.procedure import Procedure
from orbitalc.studies.results import FULL, Split
from orbitalc.studies.widths import distinct_reductions, widths_of
from orbitalc.training.examples import Examples


@dataclass
class Variant:
    """A candidate's model, and what the steps found out about it for each trial."""

    reduction: float
    recovery: str
    model: str
    epochs: int
    widths: dict[str, int]
    parameters: int
    macs: int
    screened: Product = field(default_factory=dict)
    confirmed: dict[float, Product] = field(default_factory=dict)  # by eps
    latency_us: float | None = None


Variants = dict[str, Variant]  # by name, with Full first


@dataclass(frozen=True, eq=False)
class TrainingTrials:
    """All that selection may see."""

    examples: Shared[Examples]
    validates: Array

    @property
    def screens(self) -> Array:
        """A model that kept no trials aside has seen them all, so all of them serve equally."""
        return self.validates if self.validates.any() else ~self.validates

    @property
    def screen_split(self) -> Split:
        labels = self.examples.value.labels[self.screens]
        split: Split = {"name": "validation", "trials": len(labels), "chance": chance(labels)}
        return split if self.validates.any() else {**split, "name": "training"}


def describe_test(test: Examples) -> Split:
    return {"name": "test", "trials": len(test), "chance": chance(test.labels)}


def screen_candidates(
    model: str, training: TrainingTrials, procedure: Procedure, learning: Learning
) -> Task[Variants]:
    graph = steps.decode(model)
    dependencies = analyze(graph)
    plan = procedure.plan(distinct_reductions(dependencies, sorted(procedure.reductions)))
    common = {"model": model, "training": training.examples, "validates": training.validates}
    # Only TRADES is given eps, so that the other recoveries outlive a change of it.
    products = yield [
        Job(
            steps.recover,
            common
            | {"reduction": reduction, "method": method, "learning": learning}
            | ({"eps": procedure.eps} if method == "trades" else {}),
        )
        for reduction, method in plan.values()
    ]
    full = Variant(0.0, "none", model, 0, widths_of(dependencies), **asdict(cost_of(graph)))
    variants = {FULL: full} | {
        name: Variant(*plan[name], **product) for name, product in zip(plan, products, strict=True)
    }
    common = {"examples": training.examples, "rows": training.screens, "seed": learning.seed}
    products = yield [
        Job(steps.screen, {"model": variant.model, **common, "eps": procedure.eps})
        for variant in variants.values()
    ]
    for variant, product in zip(variants.values(), products, strict=True):
        variant.screened = product
    return variants


def confirm_candidates(
    confirmed: Iterable[Variant],
    swept: Iterable[Variant],
    test: Shared[Examples],
    procedure: Procedure,
    seed: int,
) -> Task[None]:
    """The only place where test trials enter a job."""
    wanted = [(variant, eps) for variant in swept for eps in reversed(procedure.other_eps)]
    wanted += [(variant, procedure.eps) for variant in confirmed]
    products = yield [
        Job(steps.confirm, {"model": variant.model, "examples": test, "eps": eps, "seed": seed})
        for variant, eps in wanted
    ]
    for (variant, eps), product in zip(wanted, products, strict=True):
        variant.confirmed[eps] = product

"""The ORBITAL procedure on one trained model: prune, recover, screen and confirm."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from orbitalc.analysis.cost import cost_of
from orbitalc.analysis.groups import analyze
from orbitalc.graph import Array
from orbitalc.ops.quantization import is_quantized
from orbitalc.pipelines.decoder_training import Learning
from orbitalc.pipelines.model_data import chance
from orbitalc.studies import precision_steps, steps
from orbitalc.studies.jobs import Job, Product, Shared, Task
from orbitalc.studies.procedure import Procedure, candidate_name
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
    energy_uj: float | None = None
    precision: str = "fp32"
    # Below FP32: the file that it is judged on, and the FP32 model that it was made from.
    exported: str | None = None
    original: str | None = None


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
    if is_quantized(graph):
        variants = {name: replace(one, precision="int8") for name, one in variants.items()}
    variants = yield from _in_each_precision(variants, training, procedure, learning)
    common = {"examples": training.examples, "rows": training.screens, "seed": learning.seed}
    products = yield [_screening(one, common | {"eps": procedure.eps}) for one in variants.values()]
    for variant, product in zip(variants.values(), products, strict=True):
        variant.screened = product
    return variants


def _in_each_precision(
    variants: Variants, training: TrainingTrials, procedure: Procedure, learning: Learning
) -> Task[Variants]:
    """Each variant, followed by its copies. They keep its counts of parameters and arithmetic."""
    if not procedure.lower_precisions:
        return variants
    common = {"training": training.examples, "validates": training.validates, "learning": learning}
    jobs = [
        Job(
            precision_steps.convert,
            common
            | {"model": variant.model, "precision": precision, "method": variant.recovery}
            | ({"eps": procedure.eps} if variant.recovery == "trades" else {}),
        )
        for variant in variants.values()
        for precision in procedure.lower_precisions
    ]
    products, extended = iter((yield jobs)), {}
    for name, variant in variants.items():
        extended[name] = variant
        for precision in procedure.lower_precisions:
            copy = replace(variant, confirmed={}, precision=precision, original=variant.model)
            name = candidate_name(variant.reduction, variant.recovery, precision)
            extended[name] = replace(copy, **next(products))
    return extended


def _screening(variant: Variant, arguments: dict[str, Any]) -> Job:
    if variant.exported is None:
        return Job(steps.screen, {"model": variant.model, **arguments})
    models = {"model": variant.model, "exported": variant.exported}
    return Job(precision_steps.screen, models | arguments)


def _confirming(variant: Variant, arguments: dict[str, Any]) -> Job:
    if variant.exported is None:
        return Job(steps.confirm, {"model": variant.model, **arguments})
    models = {"model": variant.model, "exported": variant.exported, "original": variant.original}
    return Job(precision_steps.confirm, models | arguments)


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
        _confirming(variant, {"examples": test, "eps": eps, "seed": seed})
        for variant, eps in wanted
    ]
    for (variant, eps), product in zip(wanted, products, strict=True):
        variant.confirmed[eps] = product

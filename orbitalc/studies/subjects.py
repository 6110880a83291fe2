"""Test accuracies of one cohort, with seeds averaged within each subject."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from orbitalc.studies.exploration import Variants
from orbitalc.studies.results import Comparison, Estimate, Metric
from orbitalc.studies.statistics import bootstrap_mean, paired_differences, wilcoxon


@dataclass(frozen=True)
class Subjects:
    seeds: Mapping[str, Sequence[Variants]]  # each subject's runs
    eps: float

    @property
    def runs(self) -> list[Variants]:
        return [run for runs in self.seeds.values() for run in runs]

    def means(self, verdicts: Callable[[Variants], Sequence[bool]]) -> list[float]:
        return [fmean(fmean(verdicts(run)) for run in runs) for runs in self.seeds.values()]

    def accuracies(self, name: str, metric: str) -> list[float]:
        return self.means(lambda run: run[name].confirmed[self.eps][metric])

    def accuracy(self, name: str, metric: str) -> Estimate:
        return bootstrap_mean(self.accuracies(name, metric))

    def compare(self, name: str, baseline: str, metric: Metric) -> Comparison:
        differences = paired_differences(*(self.accuracies(n, metric) for n in (name, baseline)))
        return {
            "candidate": name,
            "baseline": baseline,
            "metric": metric,
            "difference": bootstrap_mean(differences),
            "p": wilcoxon(differences),
            "better": int((differences > 0).sum()),
            "worse": int((differences < 0).sum()),
            "equal": int((differences == 0).sum()),
        }

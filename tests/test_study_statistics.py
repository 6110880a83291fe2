"""The statistics against SciPy, and selection and findings on cases worked out by hand."""

import numpy as np
import pytest
from scipy import stats

from orbitalc.studies.contrasts import transition
from orbitalc.studies.exploration import Variant
from orbitalc.studies.findings import parse_publication
from orbitalc.studies.procedure import Procedure, candidate_name
from orbitalc.studies.selection import describe_candidates, select
from orbitalc.studies.statistics import bootstrap_mean, paired_change, paired_differences, wilcoxon
from orbitalc.studies.subjects import Subjects


@pytest.mark.parametrize(
    ("differences", "published"),
    [
        ([1, 2, 3, 4, 5, 6, 7, 8, 9], 0.0039),
        ([-1, -2, -3, -4, -5, -6, -7, 8, -9], 0.0977),
        ([0, 1, -2, 3, 4, 5, 6, 7, 8], 0.0234),
    ],
)
def test_wilcoxon_gives_the_papers_p_values(differences, published):
    assert round(wilcoxon(np.array(differences)), 4) == published


@pytest.mark.parametrize("count", [1, 2, 5, 9, 12, 40])
def test_wilcoxon_matches_scipy_without_ties(count):
    differences = np.random.default_rng(count).normal(0.4, 1, count)
    assert wilcoxon(differences) == pytest.approx(
        stats.wilcoxon(differences, method="exact").pvalue
    )


@pytest.mark.parametrize("seed", range(5))
def test_wilcoxon_matches_scipys_enumeration_with_ties_and_zeros(seed):
    differences = np.random.default_rng(seed).integers(-2, 4, 9)
    method = stats.PermutationMethod(n_resamples=np.inf)
    expected = stats.wilcoxon(differences[differences != 0], method=method).pvalue
    assert wilcoxon(differences) == pytest.approx(expected)


def test_rounding_neither_breaks_a_tie_nor_hides_a_zero():
    assert paired_differences([0.1 + 0.2, 0.3, 0.7], [0.3, 0.2, 0.6]).tolist() == [0, 0.1, 0.1]
    assert wilcoxon(np.zeros(9)) == 1


def test_the_bootstrap_matches_scipy():
    values = np.random.default_rng(0).exponential(1, 12)
    expected = stats.bootstrap([values], np.mean, method="percentile", random_state=1)
    ours = bootstrap_mean(values)
    assert ours["value"] == pytest.approx(values.mean())
    assert (ours["low"], ours["high"]) == pytest.approx(
        expected.confidence_interval, abs=0.15 * expected.standard_error
    )


def test_the_interval_of_a_paired_change_covers_the_truth():
    kinds = np.random.default_rng(0).choice(4, (2000, 58), p=[0.25, 0.03, 0.08, 0.64])
    changes = [paired_change(row >= 2, row % 2 == 1) for row in kinds]
    assert 0.94 <= np.mean([one["low"] <= -0.05 <= one["high"] for one in changes]) <= 0.99


def _first(count, total=100):
    return [trial < count for trial in range(total)]


def _variants(*rows):
    """Each row is a reduction, a recovery, clean and robust counts of 100, and a latency."""
    variants = {}
    for reduction, recovery, clean, robust, latency in rows:
        size = round(1000 * (1 - reduction))
        verdicts = {"clean": _first(clean), "robust": _first(robust), "certified": None}
        verdicts["margins"] = [robust - trial - 0.5 for trial in range(100)]
        variants[candidate_name(reduction, recovery)] = Variant(
            reduction, recovery, "", 0, {}, size, size, verdicts, {0.005: verdicts}, latency
        )
    return variants


_SCREENED = _variants(
    (0, "none", 80, 60, 50),
    (0, "trades", 85, 75, 50),
    (0.25, "none", 79, 60, 30),
    (0.25, "trades", 84, 70, 30),
    (0.5, "none", 76, 60, 40),
    (0.5, "clean", 80, 57, 40),
    (0.5, "trades", 77, 58, 40),
)


def test_selection_keeps_what_is_within_tolerance_and_not_dominated():
    candidates = describe_candidates(_SCREENED, 0.005)
    points = select(candidates, Procedure())

    def having(key):
        return [one["name"] for one in candidates if one[key]]

    assert having("feasible") == ["S25-raw", "S25-TRADES", "S50-TRADES"]
    assert having("pareto") == ["S25-TRADES", "S50-TRADES"]
    assert having("certain") == ["S25-TRADES"]
    assert points == {
        "smallest": "S50-TRADES",
        "most_robust": "S25-TRADES",
        "fastest": "S25-TRADES",
    }


@pytest.mark.parametrize(
    ("budgets", "chosen"),
    [
        ({"max_parameters": 500}, {"S50-TRADES"}),
        ({"max_latency_us": 30, "target": "onnx"}, {"S25-TRADES"}),
        ({"max_parameters": 500, "max_latency_us": 30, "target": "onnx"}, set()),
    ],
)
def test_budgets_limit_the_operating_points(budgets, chosen):
    points = select(describe_candidates(_SCREENED, 0.005), Procedure(**budgets))
    assert set(points.values()) == chosen


def _subjects(count):
    """TRADES gains 10 trials at S25 and 4 at S50, in the mean of two seeds that disagree."""

    def run(level, luck):
        return _variants(
            (0, "none", 90, level, None),
            (0.25, "clean", 90, level - 5, None),
            (0.25, "trades", 90, level + 5 + luck, None),
            (0.5, "clean", 90, level + 2, None),
            (0.5, "trades", 90, level + 6, None),
        )

    return Subjects({str(n): [run(30 + n, 12), run(30 + n, -12)] for n in range(count)}, 0.005)


def test_seeds_are_averaged_before_subjects_are_compared():
    comparison = _subjects(7).compare("S25-TRADES", "S25-clean", "robust")
    assert comparison["difference"] == {"value": 0.1, "low": 0.1, "high": 0.1}
    assert (comparison["better"], comparison["worse"], comparison["p"]) == (7, 0, 2 / 2**7)


def test_a_transition_counts_both_ways():
    moved = transition("S25-TRADES", _subjects(1).runs, 0.005)
    assert (moved["trials"], moved["rescued"], moved["lost"], moved["kept"]) == (200, 17, 7, 53)
    assert (moved["rescued_shifts"], moved["lost_shifts"]) == ([17] * 17, [-7] * 7)


@pytest.mark.parametrize(
    ("subjects", "expect", "candidate", "baseline", "outcome"),
    [
        (6, "significantly_higher", "S25-TRADES", "S25-clean", "holds"),
        (5, "significantly_higher", "S25-TRADES", "S25-clean", "same direction"),
        (6, "significantly_higher", "S25-clean", "Full", "does not hold"),
        (2, "higher", "S50-clean", "Full", "holds"),
        (6, "higher", "S25-raw", "Full", "untested"),
        (6, "no_significant_difference", "S25-TRADES", "Full", "does not hold"),
        (5, "no_significant_difference", "S25-TRADES", "Full", "untested"),
        (6, "best_pruned", "S25-TRADES", "Full", "does not hold"),
        (6, "best_pruned", "S50-TRADES", "Full", "holds"),
        (6, "largest_gain", "S25-TRADES", "S25-clean", "holds"),
        (6, "largest_gain", "S50-TRADES", "S50-clean", "does not hold"),
        (6, "redistributed", "S25-TRADES", "Full", "holds"),
        (6, "redistributed", "S50-TRADES", "Full", "does not hold"),
    ],
)
def test_findings(subjects, expect, candidate, baseline, outcome):
    claim = {"architecture": "eegnet", "claim": "", "evidence": "", "expect": expect}
    claim |= {"candidate": candidate, "baseline": baseline}
    publication = parse_publication({"source": "", "findings": [claim]})
    assert [one["outcome"] for one in publication.findings("eegnet", _subjects(subjects))] == [
        outcome
    ]
    assert not publication.findings("shallow", _subjects(subjects))

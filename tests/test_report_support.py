"""Made-up results of any size, in the form that a search and a study write."""

from itertools import product

import numpy as np

from orbitalc.studies.procedure import Procedure, candidate_name
from orbitalc.studies.selection import select
from orbitalc.studies.statistics import METHODS, bootstrap_mean, wilcoxon
from orbitalc.studies.verdicts import operating_points

SCREEN = {"name": "validation", "trials": 58, "chance": 0.259}
TEST = {"name": "test", "trials": 288, "chance": 0.25}
LAYERS = {
    "temporal": (512, 12_683_264),
    "norm": (16, 0),
    "spatial": (352, 396_352),
    "classifier": (2_244, 2_240),
}


def search_result(name="eegnet", bounded=True, **settings):
    procedure = Procedure(**settings)
    part, _ = _exploration(procedure, name, 9, bounded, seed=0)
    for one in part["candidates"][1:]:
        one["file"] = f"{one['name']}.onnx" if one["pareto"] else None
        one["test"] = one["test"] if one["pareto"] else None
    return _record("search", name, procedure.describe()) | part | {"data": name}


def study_result(name="sim", subjects=9, architectures=("eegnet",), bounded=True, **settings):
    procedure = Procedure(**settings)
    cohorts = [
        _cohort(procedure, name, subjects, bounded, seed) | {"architecture": architecture}
        for seed, architecture in enumerate(architectures)
    ]
    described = {"datasets": [{"name": name, "subjects": [1, 2]}], "seeds": [0]}
    run = dict.fromkeys(("architecture", "recipe", "seed"))
    return _record("study", name, described | procedure.describe()) | {
        "verdict": [f"{one['architecture']}. {one['verdict'][0]}" for one in cohorts],
        "statistics": METHODS,
        "publication": f"A paper on {name}",
        "cohorts": cohorts,
        "failures": [{"dataset": name, "subject": "13", "error": f"cannot read {name}", **run}],
    }


def _record(kind, title, settings):
    return {
        "format_version": 1,
        "kind": kind,
        "title": title,
        "simulated": True,
        "eps": settings["eps"],
        "settings": settings,
        "versions": {"orbitalc": "1.2.3", "torch": "4.5.6"},
    }


def _exploration(procedure, name, subjects, bounded, seed):
    """Also each candidate's clean and robust accuracy, for each subject."""
    random = np.random.default_rng(seed)
    skill, scores, candidates = random.uniform(0.55, 0.85, subjects), {}, []
    plan = {"Full": (0.0, "none")} | procedure.plan([0, *procedure.reductions])
    for title, (reduction, recovery) in plan.items():
        damage = reduction**2 * (0.8 if recovery == "none" else 0.2)
        noise = random.normal(0, 0.025, (2, subjects))
        gain = [[0], [0.05 * (recovery == "trades") - 0.2]]
        scores[title] = skill - damage + noise + gain
        candidates.append(_candidate(title, reduction, recovery, scores, procedure, bounded))
    points = select(candidates, procedure)
    chosen = [one for one in candidates if one["name"] in points.values()]
    part = {
        "verdict": operating_points(candidates, points, SCREEN),
        "screen_split": SCREEN,
        "test_split": TEST,
        "candidates": candidates,
        "points": points,
        "sweeps": [_sweep(one, procedure.eps) for one in (candidates[0], *chosen)],
        "transitions": [_transition(one, TEST["trials"] * subjects, random) for one in chosen],
        "layers": [_layers(one, name) for one in chosen],
        "notes": [f"A caveat about {name}."],
    }
    return part, scores


def _candidate(title, reduction, recovery, scores, procedure, bounded):
    clean, robust = map(bootstrap_mean, scores[title])
    changes = map(bootstrap_mean, scores[title] - scores["Full"])
    parameters, macs = (
        round(sum(costs) * (1 - reduction)) for costs in zip(*LAYERS.values(), strict=True)
    )
    return {
        "name": title,
        "reduction": reduction,
        "recovery": recovery,
        "widths": {},
        "parameters": parameters,
        "macs": macs,
        "precision": "fp32",
        "energy_uj": None,
        "latency_us": 20 + 15 * abs(0.5 - reduction) if procedure.target else None,
        "screen": {"clean": clean, "robust": robust}
        | dict(zip(("clean_change", "robust_change"), changes, strict=True)),
        "test": {
            "clean": bootstrap_mean(scores[title][0] - 0.03),
            "robust": bootstrap_mean(scores[title][1] - 0.05),
            "certified": bootstrap_mean(scores[title][1] * 0.7) if bounded else None,
        },
        "file": None,
    }


def _sweep(candidate, eps):
    test = {key: estimate and estimate["value"] for key, estimate in candidate["test"].items()}

    def at(factor, key):
        return test[key] and test["clean"] * (test[key] / test["clean"]) ** factor

    points = [
        {"eps": eps * factor, "certified": at(factor, "certified"), "robust": at(factor, "robust")}
        for factor in (0, 0.5, 1, 2)
    ]
    return {"candidate": candidate["name"], "points": points}


def _transition(candidate, trials, random):
    rescued, lost = random.integers(trials // 12, size=2).tolist()
    return {
        "candidate": candidate["name"],
        "trials": trials,
        "rescued": rescued,
        "lost": lost,
        "kept": trials // 3,
        "rescued_shifts": random.gamma(2, 0.3, rescued).tolist(),
        "lost_shifts": (-random.gamma(2, 0.3, lost)).tolist(),
        "other_shifts": random.normal(0, 0.4, trials - rescued - lost).tolist(),
    }


def _layers(candidate, name):
    kept = 1 - candidate["reduction"]
    layers = [
        {"name": f"{name}/{layer}", "operator": "Conv"}
        | {"parameters_before": parameters, "parameters_after": round(parameters * kept)}
        | {"macs_before": macs, "macs_after": round(macs * kept)}
        for layer, (parameters, macs) in LAYERS.items()
    ]
    return {"candidate": candidate["name"], "layers": layers}


def _cohort(procedure, name, count, bounded, seed):
    part, scores = _exploration(procedure, name, count, bounded, seed)
    subjects = [f"{number}{name}" for number in range(1, count + 1)]
    comparisons = [
        _comparison(one["name"], baseline, metric, scores)
        for one, metric in product(part["candidates"], ("clean", "robust"))
        for baseline in ("Full", candidate_name(one["reduction"], "clean"), "Full-TRADES")
        if baseline != one["name"] and baseline in scores
        if baseline == "Full" or one["recovery"] == "trades"
    ]
    runs = [
        {"subject": subject, "test_split": TEST}
        | {
            "candidates": [
                {"name": title, "test": {"robust": {"value": robust[index]}}}
                for title, (_, robust) in scores.items()
            ]
        }
        for index, subject in enumerate(subjects)
    ]
    finding = {"claim": f"{name} is more robust than Full", "published": "+6.74 points, p = 0.0039"}
    finding["measured"] = "+1.20 points (-0.3 to +2.9), p = 0.16"
    figure = {"metric": "robust", "published": 0.2127}
    return part | {
        "dataset": name,
        "recipe": "paper",
        "simulated": True,
        "subjects": subjects,
        "comparisons": comparisons,
        "findings": [
            finding | {"outcome": outcome}
            for outcome in ("holds", "same direction", "does not hold", "untested")
        ],
        "published": [
            figure | {"candidate": "Full", "measured": part["candidates"][0]["test"]["robust"]},
            figure | {"candidate": "S90-raw", "measured": None},
        ],
        "runs": runs,
    }


def _comparison(name, baseline, metric, scores):
    differences = (scores[name] - scores[baseline])[int(metric == "robust")]
    return {
        "candidate": name,
        "baseline": baseline,
        "metric": metric,
        "difference": bootstrap_mean(differences),
        "p": wilcoxon(differences),
        "better": int((differences > 0).sum()),
        "worse": int((differences < 0).sum()),
        "equal": 0,
    }

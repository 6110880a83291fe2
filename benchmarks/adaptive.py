"""An SPLR head that goes on learning, against the frozen classifier, over a later session.

    ORBITALC_TEST_DATA=FOLDER python -m benchmarks.adaptive [--models FOLDER]

Each trial is answered and then learned, in C simulation feeding the Verilog. Accuracies are those
of the session's second half. A simulated subject's drift is set first, from the frozen decoder
alone, so that it loses about 15 points.
"""

from __future__ import annotations

import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np

import orbitalc
from benchmarks.hls import later_session, models_folder, real_sets, trained
from orbitalc.graph import Array
from orbitalc.pipelines.artifact import Artifact

# The head's settings were chosen on the other four.
HELD_OUT, SUBJECTS = (1, 6, 7, 8, 9), range(1, 10)
LOSS, BISECTIONS, MOST_DRIFT = 0.15, 6, 1.6


def drift_of(model: Path, subject: int) -> float:
    def accuracy(drift: float) -> float:
        _, labels, answers = later_session(model, f"sim:{subject}:{drift:.3f}", quick=True)
        return float(np.mean(answers == labels))

    wanted, drift, losses = accuracy(0) - LOSS, MOST_DRIFT / 2, {}
    for step in range(BISECTIONS):
        losses[drift] = wanted - accuracy(drift)
        drift -= np.copysign(MOST_DRIFT / 2 ** (step + 2), losses[drift])
    return min(losses, key=lambda drift: abs(losses[drift]))


def session(artifact: Artifact, model: Path, data: Path | str) -> Array:
    """Percentages: the frozen classifier, a call before each `partial_fit`, and its own answers."""
    (trials, labels, frozen), run = later_session(model, data, quick=True), orbitalc.load(artifact)
    names, before, own = run.core.classes[labels], [], []
    for trial, name in zip(trials[:, None], names[:, None], strict=True):
        before.append(run(trial).argmax())
        own.append(run.partial_fit(trial, name)[0])
    right = np.array([frozen == labels, np.array(before) == labels, np.array(own) == names])
    return 100 * np.append(right[:, len(labels) // 2 :].mean(1), right[0].mean())


def show(title: str, rows: list[Array]) -> None:
    frozen, called, own, whole = np.mean(rows, 0)
    print(
        f"{title}: frozen {frozen:.1f} ({whole:.1f} over the whole session), adaptive {called:.1f} "
        f"({called - frozen:+.1f}), partial_fit's answers {own:.1f} ({own - frozen:+.1f})",
        flush=True,
    )


def main() -> None:
    folder, results = models_folder(__doc__), defaultdict(list)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as output:
        for subject in SUBJECTS:
            model = trained("eegnet", data := f"sim:{subject}", folder)
            drift = drift_of(model, subject)
            artifact = orbitalc.compile(model, target="zcu104-splr", data=data, output=output)
            for kind, amount in {"no drift": 0, "drift": drift}.items():
                row = session(artifact, model, f"{data}:{amount:.3f}")
                show(f"{data}:{amount:.3f}", [row])
                results[f"sim, {kind}"].append(row)
                if subject in HELD_OUT:
                    results[f"sim, held out, {kind}"].append(row)
        for name, path in real_sets():
            model = trained("eegnet", path, folder)
            artifact = orbitalc.compile(model, target="zcu104-splr", data=path, output=output)
            results[name].append(session(artifact, model, path))
    for title, rows in results.items():
        show(f"{title} ({len(rows)} subjects)", rows)


if __name__ == "__main__":
    main()

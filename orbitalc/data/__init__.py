"""From recordings to network inputs.

    trials = load_trials("subject.npz")            # as recorded, with labels and the test split
    prepared = prepare_training(trials, (4, 38))   # filtered and scaled, ready for train_decoder
    inputs = prepared.preprocessing.apply(trials.test)
    labels = trials.test.label_indices(prepared.classes)

Importing this package needs only NumPy. SciPy, MNE and MOABB load when they are used.
"""

from orbitalc.data.batch import as_batch
from orbitalc.data.preparation import Prepared, prepare_training
from orbitalc.data.preprocessing import Preprocessing
from orbitalc.data.provenance import Provenance
from orbitalc.data.reading import Reading
from orbitalc.data.sources import Data, load_trials
from orbitalc.data.trials import Trials

__all__ = [
    "Data",
    "Prepared",
    "Preprocessing",
    "Provenance",
    "Reading",
    "Trials",
    "as_batch",
    "load_trials",
    "prepare_training",
]

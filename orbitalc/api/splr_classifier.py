"""SPLR-ELM as a scikit-learn classifier."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from orbitalc.api.arguments import PathLike
from orbitalc.data import Provenance
from orbitalc.data.labels import as_labels, as_texts
from orbitalc.data.preprocessing import level_of, require_level
from orbitalc.data.trials import listed
from orbitalc.errors import InputError, ModelError
from orbitalc.export import check_destination, save_graph
from orbitalc.frontend.onnx_file import read_metadata
from orbitalc.graph import Array
from orbitalc.pipelines.decoder_training import TrainedModel
from orbitalc.robustness.attacks import checked_seed
from orbitalc.splr.model import Elm
from orbitalc.splr.settings import SETTING_NAMES, Settings
from orbitalc.splr.storage import identity, stored_elm, stored_graph
from orbitalc.targets.zcu104.driver import SEEN, class_numbers, read_state
from orbitalc.targets.zcu104.layout import as_input_error, class_table


class SPLRClassifier(ClassifierMixin, BaseEstimator):
    """A random hidden layer of binary units, and a read-out that learns one frame at a time.

    By default it computes exactly what the `zcu104-splr` core does.

    Parameters
    ----------
    hidden : str
        `dense` for any input, or `conv` for images.
    recipe : str
        `default`, or `paper`. It supplies every other setting that is None.
    random_state : int
        Fixes the hidden layer and the order of each epoch.
    """

    classes_: Array
    elm_: Elm
    provenance_: Provenance

    def __init__(
        self,
        hidden: str = "dense",
        *,
        recipe: str = "default",
        random_state: Any = 0,
        epochs: int | None = None,
        units: int | None = None,
        hidden_bits: int | None = None,
        filters: int | None = None,
        window: int | None = None,
        taps: int | None = None,
        pool: int | None = None,
        density: float | None = None,
        input_bits: int | None = None,
        fixed_point: bool | None = None,
        weight_bits: int | None = None,
        fraction_bits: int | None = None,
        eta: float | None = None,
        clip: float | None = None,
        margin: float | None = None,
        average_shift: int | None = None,
        average_period: int | None = None,
    ) -> None:
        for name, value in list(locals().items()):
            if value is not self:
                setattr(self, name, value)

    def fit(self, X: ArrayLike, y: ArrayLike) -> SPLRClassifier:
        """Starts afresh, and learns for `epochs` passes, each in a new order."""
        frames, labels = self._examples(X, y, reset=True)
        self._start(frames, np.unique(labels))
        self.elm_.train(frames, self._numbered(labels))
        self.provenance_ = self.provenance_.learning(frames)
        return self

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None
    ) -> SPLRClassifier:
        """One pass in the order given. The first call also fixes the levels and the thresholds.

        `classes` is needed only if the first call's labels lack some.
        """
        is_first = not hasattr(self, "elm_")
        frames, labels = self._examples(X, y, reset=is_first)
        if is_first:
            known = np.unique(labels if classes is None else classes)
            if missing := set(as_texts(np.unique(labels))).difference(as_texts(known)):
                raise InputError(f"classes lacks the label {listed(sorted(missing))}")
            self._start(frames, known)
        elif self._settings() != self.elm_.settings:
            raise InputError("the settings changed since the model was started; call fit")
        self.elm_.learn(self._shaped(frames), self._numbered(labels))
        self.provenance_ = self.provenance_.learning(frames)
        return self

    def decision_function(self, X: ArrayLike) -> Array:
        """A score for each class, or with two classes, the second one's lead."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> Array:
        best = self._scores(X).argmax(1)
        answers: Array = self.classes_[best]
        return answers

    def save(self, path: PathLike) -> TrainedModel:
        """Writes an ONNX file for `compile`, which also holds all that learning needs."""
        check_is_fitted(self)
        check_destination(file := Path(path))
        save_graph(stored_graph(self.elm_, self.provenance_), file)
        return TrainedModel(file, {"settings": asdict(self.elm_.settings)})

    @classmethod
    def load(cls, path: PathLike, weights: PathLike | None = None) -> SPLRClassifier:
        """A saved model, ready for `partial_fit`. `weights` is a file that the board saved."""
        metadata = read_metadata(Path(path))
        elm, known = stored_elm(metadata), Provenance.from_metadata(metadata)
        if len(known.classes) != elm.classes:
            raise ModelError(f"the metadata of {path} is damaged: it does not name every class")
        if weights is not None:
            with as_input_error():
                state = read_state(weights, identity(elm))
                known = replace(known, digests=state.pop(SEEN, known.digests))
                elm.readout.restore(state)
        model = cls(random_state=elm.seed, **asdict(elm.settings))
        model.classes_ = as_labels(known.classes, known.label_kind)
        model.elm_, model.provenance_ = elm, known
        return model

    def _examples(self, X: ArrayLike, y: ArrayLike, reset: bool) -> tuple[Array, Array]:
        frames, labels = validate_data(self, X, y, reset=reset, **self._checks(reset))
        check_classification_targets(labels)
        return frames, labels

    def _checks(self, reset: bool) -> dict[str, bool]:
        """scikit-learn would count an image's rows as its features, and so refuse a flat one."""
        return {"allow_nd": True, "ensure_2d": reset or len(self.elm_.layer.shape) == 1}

    def _settings(self) -> Settings:
        given = self.get_params()
        return Settings.of(given["recipe"], **{name: given[name] for name in SETTING_NAMES})

    def _start(self, frames: Array, classes: Array) -> None:
        if not isinstance(seed := self.get_params()["random_state"], int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        names, kind = tuple(as_texts(classes)), np.array(classes.tolist()).dtype.kind
        if len(set(names)) < len(names):
            raise InputError(f"two of the classes {classes.tolist()} differ only in spaces")
        self.elm_ = Elm.start(self._settings(), frames, len(classes), checked_seed(int(seed)))
        self.classes_, own = classes, {name: name for name in names}
        self.provenance_ = Provenance(None, names, own, level=level_of(frames), label_kind=kind)

    def _numbered(self, labels: Array) -> Array:
        distinct, places = np.unique(labels, return_inverse=True)
        with as_input_error("; give all classes to the first call of partial_fit"):
            table = class_table(self.provenance_, self.elm_.classes)
            return class_numbers(as_texts(distinct), table)[places]

    def _shaped(self, frames: Array) -> Array:
        shape = self.elm_.layer.shape
        if frames.shape[1:] not in (shape, (np.prod(shape),)):
            raise InputError(f"the model takes frames of shape {shape}, not {frames.shape[1:]}")
        require_level(frames, self.provenance_.level, "X")
        return frames

    def _scores(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        return self.elm_.scores(
            self._shaped(validate_data(self, X, reset=False, **self._checks(False)))
        )

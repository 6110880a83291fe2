"""Files with Q/DQ pairs. ONNX Runtime quantizes them, and is the oracle too."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

import orbitalc
from orbitalc.export import to_onnx
from orbitalc.targets.jetson.lint import lint
from tests.decoders import eegnet
from tests.graphs import assert_same_outputs, imported
from tests.support import Net, assert_close, onnx_runtime, signed_trials

TRIALS = signed_trials(eegnet().shape, 24)
SYMMETRIC = {"ActivationSymmetric": True, "QuantizeBias": False}
STYLES = {
    "default": {},
    "unsigned": {"activation_type": QuantType.QUInt8},
    "symmetric": {"per_channel": True, "extra_options": SYMMETRIC},
}


class Reader(CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"x": trial[None]} for trial in TRIALS)

    def get_next(self):
        return next(self.feeds, None)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantized")
    source = eegnet().save(folder / "float.onnx")
    for name, settings in STYLES.items():
        quantize_static(source, folder / f"{name}.onnx", Reader(), **settings)
    return {name: folder / f"{name}.onnx" for name in STYLES}


def assert_mostly_equal(actual, expected):
    """A last bit may move a value by one level, but float arithmetic would move them all."""
    assert_close(actual, expected, 3e-2)
    assert np.median(np.abs(actual - expected)) < 1e-5 * np.abs(expected).max()


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("target", ["onnx", "cpu"])
def test_any_target_computes_the_quantized_model(files, style, target, tmp_path):
    artifact = orbitalc.compile(files[style], target=target, output=tmp_path)
    (expected,) = onnx_runtime(files[style], TRIALS)
    assert_mostly_equal(onnx_runtime(artifact.path / "model.onnx", TRIALS)[0], expected)
    assert_close(orbitalc.load(artifact)(TRIALS), expected, 3e-2)


def test_it_can_be_pruned(files, tmp_path):
    report = orbitalc.compile(files["symmetric"], target="onnx", prune=0.5, output=tmp_path).report
    assert report["stages"]["pruned"]["macs"] < 0.55 * report["stages"]["source"]["macs"]


def test_symmetric_scales_are_kept_and_need_no_data(files, tmp_path):
    artifact = orbitalc.compile(files["symmetric"], target="jetson-int8", output=tmp_path)
    assert not artifact.report["quantization"]["calibrated"]
    assert len(artifact.report["quantization"]["layers"]) == 5
    assert_mostly_equal(orbitalc.load(artifact)(TRIALS), *onnx_runtime(files["symmetric"], TRIALS))


def test_zero_points_are_refused_or_calibrated_anew(files, tmp_path):
    with pytest.raises(orbitalc.InputError, match=r"needs --data.*zero point"):
        orbitalc.compile(files["default"], target="jetson-int8", output=tmp_path)
    artifact = orbitalc.compile(
        files["default"], target="jetson-int8", data=TRIALS, output=tmp_path
    )
    assert "calibrated anew" in artifact.report["notes"][0]
    assert not any(lint(onnx.load(artifact.path / "model.onnx")).values())
    assert_close(orbitalc.load(artifact)(TRIALS), *onnx_runtime(files["default"], TRIALS), 0.1)


def test_the_fp16_target_points_to_the_other(files, tmp_path):
    with pytest.raises(orbitalc.InputError, match=r"already quantized.*jetson-int8"):
        orbitalc.compile(files["symmetric"], target="jetson-fp16", output=tmp_path)


def pair(quantize, dequantize=None, opset=17, **attributes):
    net = Net(3, 40, opset=opset)
    levels = net.add("QuantizeLinear", "x", *quantize, **attributes)
    if dequantize:
        levels = net.add("Transpose", levels, perm=[0, 2, 1])
    net.add("DequantizeLinear", levels, *(dequantize or quantize), **attributes)
    return net.model()


@pytest.mark.parametrize(
    "model",
    [
        pair([0.01, np.int8(0)]),
        pair([0.01, np.int8(-100)]),
        pair([0.01, np.uint8(128)]),
        pair([0.01]),
        pair([np.float32([0.01, 0.1, 1]), np.zeros(3, np.int8)], axis=1),
        pair([0.01, np.int8(5)], [0.03, np.int8(-7)]),
    ],
    ids=["plain", "offset", "unsigned", "no zero point", "by channel", "two grids"],
)
def test_pairs_survive_import_and_export(model):
    assert_same_outputs(imported(model), model)
    assert_same_outputs(imported(to_onnx(imported(model))), model)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (pair([0.0, np.int8(0)]), "scale must be above zero"),
        (pair([0.01, np.int16(0)], opset=21), "only 8-bit"),
        (pair([np.ones(3, np.float32), np.int8([0, 1, 2])]), "one for all filters"),
        (pair([np.ones(4, np.float32), np.zeros(4, np.int8)]), "4 scales do not fit"),
    ],
    ids=["zero scale", "16 bits", "zero points", "count"],
)
def test_other_grids_are_refused_by_name(model, message):
    with pytest.raises(orbitalc.ModelError, match=message):
        imported(model)

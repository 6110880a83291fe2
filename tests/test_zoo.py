"""Real exports, from both PyTorch exporters and from tf2onnx."""

import onnx
import pytest

import orbitalc
from tests.graphs import imported, masked_outputs
from tests.support import FFT_MODELS, ZOO, assert_close, onnx_runtime, signed_trials


@pytest.mark.parametrize("target", ["onnx", "cpu"])
@pytest.mark.parametrize("name", ZOO)
def test_outputs_match_onnx_runtime(name, target, shared, tmp_path):
    path = shared / "models" / name
    run = orbitalc.load(orbitalc.compile(path, target=target, output=tmp_path))
    trials = signed_trials(run.input_shape)
    assert_close(run(trials), *onnx_runtime(path, trials), 1e-3 if name in FFT_MODELS else 1e-4)


@pytest.mark.parametrize("name", ZOO)
def test_a_pruned_model_is_smaller_and_equals_the_masked_one(name, shared, tmp_path):
    path = shared / "models" / name
    artifact = orbitalc.compile(path, target="cpu", prune=0.25, output=tmp_path)
    source, pruned = (artifact.report["stages"][stage] for stage in ("source", "pruned"))
    assert pruned["parameters"] < source["parameters"] and pruned["macs"] < source["macs"]
    run = orbitalc.load(artifact)
    trials = signed_trials(run.input_shape)
    assert_close(
        run(trials), masked_outputs(imported(onnx.load(path)), artifact.report["pruning"], trials)
    )


def test_the_papers_savings(shared, tmp_path):
    path = shared / "models/zoo/EEGNet.batchnorm.onnx"
    report = orbitalc.compile(path, target="onnx", prune=0.25, output=tmp_path).report
    assert [len(group["kept"]) for group in report["pruning"]["groups"]] == [6, 12, 4]
    assert report["stages"]["source"] == {"parameters": 3700, "macs": 13_226_240}
    assert report["stages"]["pruned"] == {"parameters": 2728, "macs": 9_906_144}


CUTS = {
    "AttentionBaseNet": 11.8,
    "EEGNet": 7.8,
    "MSVTNet": 6.8,
    "EEGNeX": 20,
    "ATCNet": 4.2,
    "EEGConformer": 2.1,
}


@pytest.mark.parametrize("name", CUTS)
def test_rewrites_cut_multiply_adds(name, shared, tmp_path):
    path = shared / f"models/zoo/{name}.dynamo.onnx"
    stages = orbitalc.compile(path, target="onnx", output=tmp_path).report["stages"]
    assert round(stages["source"]["macs"] / stages["rewritten"]["macs"], 1) >= CUTS[name]


def test_the_recurrent_model_is_refused(shared):
    with pytest.raises(orbitalc.ModelError, match=r"4 nodes.*recurrent"):
        orbitalc.inspect(shared / "models/public/ecg_lstm_extdata/ecg_model.onnx")

"""Property tests: whatever the graph, rewriting, pruning and generated code keep its meaning."""

import pytest

import orbitalc
from orbitalc.codegen.machine import MACHINES
from tests.graphs import imported, masked_outputs, require_programs, run_as_program
from tests.random_graphs import RandomModel
from tests.support import assert_close, onnx_runtime, signed_trials

SANITIZED = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def case(seed, folder):
    net = RandomModel(seed)
    return net.save(folder / "random.onnx", *net.outputs), signed_trials(net.shape)


@pytest.mark.parametrize("seed", range(150))
def test_rewritten_graph_matches_the_source(seed, tmp_path):
    path, trials = case(seed, tmp_path)
    artifact = orbitalc.compile(path, target="onnx", output=tmp_path / "out")
    (actual,) = onnx_runtime(artifact.path / "model.onnx", trials)
    assert_close(actual, *onnx_runtime(path, trials))


@pytest.mark.parametrize("seed", range(150))
def test_pruned_graph_matches_the_masked_source(seed, tmp_path):
    path, trials = case(seed, tmp_path)
    artifact = orbitalc.compile(path, target="onnx", prune=0.4, output=tmp_path / "out")
    net = RandomModel(seed)
    expected = masked_outputs(imported(net.model(*net.outputs)), artifact.report["pruning"], trials)
    assert_close(orbitalc.load(artifact)(trials), expected)


@pytest.mark.parametrize("seed", range(60))
def test_generated_code_matches_the_source(seed, tmp_path):
    path, trials = case(seed, tmp_path)
    cpu = ["native", "native", "neon", "cortex-m", "avx512"][seed % 5]
    artifact = orbitalc.compile(path, target="cpu", cpu=cpu, output=tmp_path / "out")
    assert_close(orbitalc.load(artifact)(trials), *onnx_runtime(path, trials))


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("seed", range(1000, 1010))
def test_generated_code_is_clean_under_warnings_and_sanitizers(seed, compiler, tmp_path):
    require_programs(compiler)
    path, trials = case(seed, tmp_path)
    cpu = list(MACHINES)[seed % len(MACHINES)]
    artifact = orbitalc.compile(path, target="cpu", cpu=cpu, output=tmp_path / "out")
    actual = run_as_program(artifact, trials, tmp_path, [compiler, *SANITIZED])
    assert_close(actual, onnx_runtime(path, trials)[0].reshape(len(trials), -1))

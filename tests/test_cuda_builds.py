"""NVIDIA's compilers on the generated CUDA, with no GPU."""

import pytest

import orbitalc
from orbitalc.codegen.gpu.device import GPUS
from orbitalc.errors import MissingToolError
from orbitalc.passes.rewrites import rewritten
from orbitalc.pipelines.source import open_source
from orbitalc.targets.cuda import driver
from orbitalc.targets.cuda.bindings import has_nvrtc
from orbitalc.targets.cuda.nvrtc import nvrtc_compiler
from orbitalc.targets.cuda.source import source_of
from tests.cuda_support import MODELS, build_program
from tests.decoders import eegnet
from tests.graphs import require_programs
from tests.support import Net, assert_close, onnx_runtime, signed_trials

needs_nvrtc = pytest.mark.skipif(not has_nvrtc(), reason="install the cuda extra")
# From the CUDA programming guide's table of compute capabilities.
REGISTERS, SHARED_BYTES = 65536, {"sm_87": 163 * 1024, "sm_90": 227 * 1024}


@needs_nvrtc
@pytest.mark.parametrize("gpu", ["orin", "h100"])
@pytest.mark.parametrize("name", MODELS)
def test_the_zoo_fits_the_gpu(name, gpu, shared):
    source = source_of(
        rewritten(open_source(shared / "models" / name, None, None).graph), GPUS[gpu]
    )
    for schedule in source.schedules:
        binary, team = source.built(schedule, nvrtc_compiler()).binary, schedule.team
        assert binary.spilled_bytes == 0
        assert binary.registers <= min(REGISTERS // (team.threads * team.resident), 255)
        for launch in source.rendered(schedule).launches:
            assert launch.shared_bytes * team.resident <= SHARED_BYTES[source.gpu.architecture]


@pytest.fixture
def no_gpu(monkeypatch):
    def refuse(ordinal):
        raise MissingToolError("this machine has no NVIDIA driver")

    monkeypatch.setattr(driver, "device_at", refuse)


@pytest.mark.parametrize("storage", ["fp32", "fp16"])
def test_without_a_gpu_it_emits_for_orin_and_says_what_ran(storage, no_gpu, tmp_path):
    net = eegnet(22, 1125, 8, 2, 16, 64)
    path, trials = net.save(tmp_path / "model.onnx"), signed_trials(net.shape)
    artifact = orbitalc.compile(path, target="cuda", storage=storage, output=tmp_path / "out")
    details, run = artifact.report["details"], orbitalc.load(artifact)
    assert details["architecture"] == "sm_87"
    assert [(x["name"], x["launches"]) for x in details["schedules"]] == [
        ("spread", 1),
        ("fused", 1),
    ]
    assert run.simulated and any("were not run" in note for note in artifact.report["notes"])
    assert_close(run(trials), *onnx_runtime(path, trials), 1e-4 if storage == "fp32" else 1e-2)
    with pytest.raises(MissingToolError, match="hardware"):
        orbitalc.bench(artifact)


@pytest.mark.parametrize("gpu", ["orin", "h100"])
def test_nvcc_builds_a_program_whatever_the_names_hold(gpu, no_gpu, tmp_path):
    require_programs("nvcc")
    net = Net(2, 9000)
    x = net.add("Elu", net.conv("x", 8, 2, 25, name='*/ #error "\\\n$(id) é'))
    net.dense(net.conv(x, 1, 8, 1), 8976, 2, name="*/ oops /*")
    path = net.save(tmp_path / "model.onnx")
    artifact = orbitalc.compile(path, target="cuda", gpu=gpu, output=tmp_path / "out")
    assert build_program(artifact, GPUS[gpu].architecture).is_file()


@pytest.mark.parametrize("command", ["train", "evaluate", "search", "study"])
def test_a_missing_gpu_is_one_clear_error(command, tmp_path):
    torch = pytest.importorskip("torch")
    missing = f"cuda:{torch.cuda.device_count()}"
    net = eegnet(classes=2)
    data, path = (signed_trials(net.shape[1:], 20), [0, 1] * 10), net.save(tmp_path / "model.onnx")
    settings = {"output": tmp_path / "out", "holdout": 0.3}
    arguments, settings = {
        "train": (("eegnet", data), {**settings, "output": tmp_path / "out.onnx"}),
        "evaluate": ((path, data), {}),
        "search": ((path, data), settings),
        "study": (("examples/paper-sim.toml",), {"output": tmp_path / "out"}),
    }[command]
    with pytest.raises(orbitalc.OrbitalcError, match=r"cuda:\d|no NVIDIA driver"):
        getattr(orbitalc, command)(*arguments, device=missing, **settings)

"""What only a real GPU can show: other libraries' arrays, the C++ interface, and `--device`."""

import json
import subprocess

import numpy as np
import pytest

import orbitalc
from tests.cuda_support import build_program, needs_gpu, use_device
from tests.decoders import balanced_eegnet, eegnet
from tests.graphs import require_programs
from tests.support import Net, assert_close, onnx_runtime, signed_trials

torch = pytest.importorskip("torch")
pytestmark = needs_gpu


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    folder, net = tmp_path_factory.mktemp("decoder"), eegnet(22, 1125, 8, 2, 16, 64)
    path, trials = net.save(folder / "eegnet.onnx"), signed_trials(net.shape, 40)
    artifact = orbitalc.compile(path, target="cuda", output=folder / "out")
    return orbitalc.load(artifact), trials, onnx_runtime(path, trials)[0]


@pytest.mark.parametrize("count", [0, 1, 39])
def test_tensors_follow_the_current_stream(count, decoder):
    run, trials, expected = decoder
    source = torch.from_numpy(trials).cuda()
    run(source[1 : 1 + count])  # so that compiling gives the copy below no time to finish
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        given = torch.zeros_like(source)
        run(given[1 : 1 + count])
        torch.cuda._sleep(50_000_000)
        actual = run(given.copy_(source)[1 : 1 + count])
    stream.synchronize()
    assert actual.is_cuda
    np.testing.assert_allclose(actual.cpu(), expected[1 : 1 + count], atol=1e-5)


@pytest.mark.parametrize("gpu", ["orin", "h100"])
def test_blocks_that_share_a_trial_never_race(gpu, monkeypatch, decoder, tmp_path):
    """No tool watches global memory for races, so a stale read must show in the outputs."""
    use_device(monkeypatch, gpu)
    _, trials, expected = decoder
    path = eegnet(22, 1125, 8, 2, 16, 64).save(tmp_path / "eegnet.onnx")
    run = orbitalc.load(orbitalc.compile(path, target="cuda", output=tmp_path / "out"))
    rows = torch.from_numpy(trials).cuda().split(1)
    outputs = torch.stack([torch.cat([run(row) for row in rows]) for _ in range(100)])
    assert (outputs == outputs[0]).all()
    assert_close(outputs[0].cpu().numpy(), expected)


def test_cupy_arrays_give_cupy_arrays(decoder):
    cupy = pytest.importorskip("cupy")
    run, trials, expected = decoder
    with cupy.cuda.Stream(non_blocking=True):
        assert_close(run(cupy.asarray(trials)).get(), expected)


@pytest.mark.parametrize("gpu", ["native", "orin"])
@pytest.mark.parametrize("samples", [1125, 4500])
def test_a_cpp_program_gets_the_same_outputs(samples, gpu, tmp_path):
    require_programs("nvcc")
    net = eegnet(22, samples, 8, 2, 16, 64)
    path, trials = net.save(tmp_path / "model.onnx"), signed_trials(net.shape, 40)
    artifact = orbitalc.compile(path, target="cuda", gpu=gpu, output=tmp_path / "out")
    program, (expected,) = build_program(artifact, "native"), onnx_runtime(path, trials)
    for count in (1, 40):
        output = subprocess.check_output([program, str(count)], input=trials[:count].tobytes())
        assert_close(np.frombuffer(output, np.float32).reshape(count, -1), expected[:count])


def test_bench_times_the_kernels(tmp_path):
    net = Net(4, 100)
    net.dense(net.conv("x", 4, 4, 5), 384, 2)
    artifact = orbitalc.compile(net.save(tmp_path / "m.onnx"), target="cuda", output=tmp_path / "o")
    assert "CUDA" in orbitalc.bench(artifact, seconds=0.1)["runtime"]


def test_evaluate_agrees_with_the_cpu(tmp_path):
    net, trials, labels = balanced_eegnet(100)
    path, data = net.save(tmp_path / "model.onnx"), (trials[:, 0], labels)
    on_gpu, on_cpu = (orbitalc.evaluate(path, data, eps=0.02, device=x) for x in ("cuda", "cpu"))
    assert "compiled CUDA" in json.dumps(on_gpu)
    assert 0.1 < on_gpu["robust"] < 0.9
    assert on_gpu["robust"] == pytest.approx(on_cpu["robust"], abs=0.011)


@pytest.fixture(scope="module")
def rhythms(tmp_path_factory):
    """Two classes that differ in which electrode carries a 10 Hz rhythm."""
    random, labels = np.random.default_rng(0), np.arange(120) % 2
    trials = random.standard_normal((120, 4, 256))
    phases = random.uniform(0, 7, (120, 1))
    trials[np.arange(120), labels] += np.sin(np.arange(256) * 2 * np.pi * 10 / 128 + phases)
    path = tmp_path_factory.mktemp("data") / "rhythms.npz"
    np.savez(path, X=trials, y=labels, sfreq=128, session=np.arange(120) >= 80)
    return path


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize("architecture", ["eegnet", "shallow"])
def test_training_learns_and_repeats(architecture, recipe, rhythms, tmp_path):
    state, held = (
        torch.cuda.get_rng_state(),
        torch.cuda.memory_stats().get("allocation.all.freed", 0),
    )
    settings = {"recipe": recipe, "epochs": 80, "device": "cuda", "progress": False}
    first, again = (
        orbitalc.train(architecture, rhythms, output=tmp_path / name, **settings)
        for name in ("first.onnx", "again.onnx")
    )
    assert torch.cuda.memory_stats()["allocation.all.freed"] > held + 1000
    assert orbitalc.evaluate(first, rhythms, device="cuda")["clean"] >= 0.9
    assert first.path.read_bytes() == again.path.read_bytes()
    assert (torch.cuda.get_rng_state() == state).all()


def test_a_search_recovers_with_trades(rhythms, tmp_path):
    settings = {"epochs": 20, "device": "cuda", "progress": False}
    model = orbitalc.train("eegnet", rhythms, output=tmp_path / "model.onnx", **settings)
    settings |= {"reductions": [0.25], "target": "cuda", "workers": 1, "output": tmp_path / "out"}
    report = orbitalc.search(model, rhythms, **settings).report
    assert "S25-TRADES" in json.dumps(report)


def test_a_study_runs_on_several_workers(rhythms, tmp_path):
    pytest.importorskip("distributed")
    (tmp_path / "study.toml").write_text(
        'architectures = ["eegnet"]\nseeds = [0, 1]\nreductions = [0.5]\n'
        "epochs = 10\nrecovery_epochs = 2\n"
        f'[[datasets]]\nname = "rhythms"\ndata = "{rhythms}"\n'
    )
    settings = {"device": "cuda", "workers": 2, "progress": False, "output": tmp_path / "out"}
    assert orbitalc.study(tmp_path / "study.toml", **settings).report["failures"] == []

"""The integer model against ONNX Runtime, and the C++ against the integer model."""

import json
import re
from fractions import Fraction

import numpy as np
import pytest
from scipy import signal

from orbitalc import InputError, ModelError
from orbitalc.data import Provenance
from orbitalc.ops import Window
from orbitalc.passes.rewrites import rewritten
from orbitalc.pipelines.source import open_source
from orbitalc.targets.base import Job
from orbitalc.targets.zcu104.driver import Decoder, packed
from orbitalc.targets.zcu104.hls import timeline
from orbitalc.targets.zcu104.hls.calibration import Calibration, tail_model, tail_of
from orbitalc.targets.zcu104.hls.circuit import Circuit, Head
from orbitalc.targets.zcu104.hls.engines import engines_for
from orbitalc.targets.zcu104.hls.exact_conv import exact_conv
from orbitalc.targets.zcu104.hls.formats import Format
from orbitalc.targets.zcu104.hls.network import METADATA_KEY, stored_network
from orbitalc.targets.zcu104.hls.runner import decoder_layout
from orbitalc.targets.zcu104.hls.simulator import SimulatedDecoder
from orbitalc.targets.zcu104.hls.steps import planned
from orbitalc.targets.zcu104.hls.tables import interpolated, knots
from orbitalc.targets.zcu104.vivado import limits_within
from tests.decoders import eegnet
from tests.hls_support import random_decoder, row_by_row_decoder
from tests.splr_support import needs
from tests.support import Net, assert_close, onnx_runtime, signed_trials


def plan_of(model, tmp_path):
    path = model.save(tmp_path / "m.onnx") if isinstance(model, Net) else model
    graph = open_source(path, None, None).graph
    return planned(rewritten(graph), Job("", path, None, False, plain_graph=graph))[0]


def outputs(plan, network, trials):
    whole, flags = network(trials)
    return tail_model(tail_of(plan.graph))(whole * network.output.format.unit)[0], flags.any(1)


def calibrated(net, tmp_path, bits=16):
    return Calibration(plan_of(net, tmp_path), signed_trials(net.shape, 8)).at(bits).network


@pytest.mark.parametrize("seed", range(30))
def test_random_decoders_match_onnx_runtime(seed, tmp_path):
    net = random_decoder(seed)
    plan, trials = plan_of(net, tmp_path), signed_trials(net.shape, 8, seed=1)
    network = stored_network({METADATA_KEY: calibrated(net, tmp_path, 20).record})
    got, saturated = outputs(plan, network, trials)
    assert not saturated.any()
    assert_close(got, onnx_runtime(net.model(), trials)[0], 5e-3)


@pytest.mark.parametrize(("electrodes", "width"), [(5, 5), (70, 1)])
def test_a_tensor_too_wide_for_a_stream_goes_row_by_row(electrodes, width, tmp_path):
    net = row_by_row_decoder(electrodes, 4)
    network, trials = calibrated(net, tmp_path), signed_trials(net.shape, seed=1)
    assert network.input.channels == width
    got, _ = outputs(plan_of(net, tmp_path), network, trials)
    assert_close(got, onnx_runtime(net.model(), trials)[0], 5e-3)


@pytest.mark.parametrize(
    "name",
    [
        "zoo/Deep4Net.dynamo.onnx",
        "zoo/EEGTCNet.script.onnx",
        "zoo/SCCNet.dynamo.onnx",
        "zoo/ShallowFBCSPNet.dynamo.onnx",
        "public/eegnet_2a_8ch_convhead.onnx",
        "public/eegnet_physionet_nhwc.onnx",
    ],
)
def test_published_architectures_match_and_fit(name, shared):
    plan = plan_of(shared / "models" / name, None)
    trials = signed_trials(plan.graph.input.shape, 6)
    network = Calibration(plan, trials[:4]).at(16).network
    got, _ = outputs(plan, network, trials[4:])
    assert_close(got, onnx_runtime(shared / "models" / name, trials[4:])[0], 1e-2)
    assert Circuit.choose(network, limits_within(), None, True, Head()).resources["dsp"] <= 432


@needs("g++")
@pytest.mark.parametrize(
    ("seed", "bits", "flags"),
    [(0, 16, []), (3, 7, []), (4, 24, []), (7, 13, ["-DNNET_EEG_AP_INT"])],
)
def test_the_c_simulation_equals_the_integer_model(seed, bits, flags, tmp_path):
    """With random engines, and trials that saturate. The flag takes the types of synthesis."""
    net, random = random_decoder(seed), np.random.default_rng(seed)
    network = calibrated(net, tmp_path, bits)
    engines = tuple(random.choice(engines_for(stage)) for stage in network.stages)
    bus = SimulatedDecoder(Circuit(network, engines), ["-O0", *flags])
    decoder = Decoder(bus, decoder_layout(network, Provenance()))
    trials = signed_trials(net.shape, 12, seed=1) * np.geomspace(0.01, 1e4, 12)[:, None, None]
    trials = trials.astype(np.float32)
    (whole, saturated), wanted = decoder.results(trials), network(trials)
    np.testing.assert_array_equal(whole, wanted[0])
    np.testing.assert_array_equal(saturated, wanted[1])
    assert saturated[-1, 0]
    assert not saturated[0, 0]

    # TLAST in mid-trial: the rest is zeros, the status says so, and the next batch is in step.
    data = packed(trials[3:5], decoder.layout)
    words = bus.exchange({"frames": data.ravel()[:-64]}, 2 * (network.output_size + 2))
    assert (words.reshape(2, -1)[:, -1] < 0).tolist() == [False, True]
    data[1, -64:] = 0
    filled = bus.exchange({"frames": data}, len(words))
    np.testing.assert_array_equal(words[:-1], filled[:-1])


@needs("g++")
def test_a_dense_layers_result_can_join_a_stream(tmp_path):
    net = Net(3, 40)
    x = net.add("Elu", net.conv("x", 4, 3, 5))
    last, whole = net.add("Slice", x, [35], [36], [2]), net.add("Relu", net.conv(x, 4, 4, 36))
    net.dense(net.add("Add", last, whole), 4, 2)
    network, trials = calibrated(net, tmp_path), signed_trials(net.shape)
    bus = SimulatedDecoder(Circuit.choose(network, limits_within(), None, True, Head()), ["-O0"])
    scores = Decoder(bus, decoder_layout(network, Provenance())).scores(trials)
    assert_close(scores, onnx_runtime(net.model(), trials)[0], 5e-3)


@pytest.mark.parametrize("seed", range(6))
def test_convolutions_are_exact_at_full_scale(seed):
    random = np.random.default_rng(seed)
    window = Window(int(random.choice([3, 40])), *map(int, random.integers(1, 3, 2)))
    x = random.choice([-(2**23), 2**23 - 1], (2, 300, 6))
    weights = random.choice([-(2**17), 2**17 - 1], (window.taps, 2, 3, 1))
    x[0], weights[:, 0] = 2**23 - 1, 2**17 - 1
    spread = np.zeros((window.span, 2, 3), np.int64)
    spread[:: window.dilation] = weights[..., 0]
    wanted = [
        [
            signal.correlate(one[:, 3 * g : 3 * g + 3], spread[:, g], "valid", "direct")
            for g in (0, 1)
        ]
        for one in x
    ]
    wanted = np.array(wanted)[..., :: window.stride, 0].swapaxes(1, 2)
    np.testing.assert_array_equal(exact_conv(x, weights, window, 3 * window.taps * 2**40), wanted)


def test_a_table_follows_a_logarithm_over_every_scale():
    sums = np.unique([*np.geomspace(1, 2**59, 3000).astype(np.int64), 2**59 - 1])
    table = np.rint(np.log(np.maximum(knots(2**59), 1)) * 2**20).astype(np.int64)
    np.testing.assert_allclose(interpolated(table[None], sums) / 2**20, np.log(sums), atol=2e-4)


def test_narrowing_rounds_halves_up_and_saturates():
    whole = np.arange(-300, 300)
    wanted = [
        min(max(int((Fraction(x, 8) + Fraction(1, 2)) // 1), -16), 15) for x in range(-300, 300)
    ]
    assert Format(5, 1).narrowed(whole, 4).tolist() == wanted


def test_a_stated_range_holds_for_the_worst_trial(tmp_path):
    net = Net(4, 60)
    x = net.conv("x", 3, 4, 9, name="filter")
    net.dense(net.add("Relu", x), 3 * 52, 2)
    plan = plan_of(net, tmp_path)
    network = Calibration(plan, signed_trials(net.shape), input_range=10).narrowest(0.99).network
    assert network.watched == (network.input,)
    signs = np.sign(plan.graph.constants[0].array.reshape(3, 4, 9))
    worst = (10 * np.tile(signs, 7)[..., :60]).astype(np.float32)
    got, saturated = outputs(plan, network, worst)
    assert not saturated.any()
    assert_close(got, onnx_runtime(net.model(), worst)[0], 1e-3)


def test_an_artefact_in_the_calibration_costs_few_bits(tmp_path):
    net = eegnet()
    plan, trials = plan_of(net, tmp_path), signed_trials(net.shape, 24)
    trials[5] *= 1e5
    result = Calibration(plan, trials).at(16)
    assert (result.fidelity.trials, result.fidelity.saturated) == (23, 1)
    got, saturated = outputs(plan, result.network, trials)
    assert np.flatnonzero(saturated).tolist() == [5]
    assert_close(got[6:], onnx_runtime(net.model(), trials[6:])[0], 2e-2)


@pytest.mark.parametrize(("loud", "gain", "saturated"), [(12, 100, 0), (12, 1e6, 12), (2, 100, 2)])
def test_a_width_does_not_win_by_saturating_many_trials(loud, gain, saturated, tmp_path):
    net = eegnet()
    plan, trials = plan_of(net, tmp_path), signed_trials(net.shape, 40)
    trials[:loud] *= gain
    result = Calibration(plan, trials).narrowest(0.99)
    got, flagged = outputs(plan, result.network, trials)
    assert flagged.sum() == result.fidelity.saturated == saturated
    assert result.bits < 24
    assert_close(got[~flagged], onnx_runtime(net.model(), trials[~flagged])[0], 2e-2)


def test_trials_count_as_saturated_when_all_are(tmp_path):
    """At 12 bits, a value that rounds to zero takes each logarithm to the end of its range."""
    net = Net(1, 4000)
    x = net.add("Log", net.add("Abs", "x"))
    net.dense(net.add("MaxPool", x, kernel_shape=[1000], strides=[1000]), 4, 2)
    calibration = Calibration(plan_of(net, tmp_path), trials := signed_trials(net.shape, 4))
    assert calibration.at(12).fidelity.saturated == 4
    assert not calibration.narrowest(0.99).network(trials)[1].all(0).any()


@pytest.mark.parametrize(("bits", "dsps"), [(18, 2), (19, 3), (22, 3), (23, 4)])
def test_factors_too_wide_for_one_dsp_take_two(bits, dsps, tmp_path):
    """A DSP48E2 takes 27 x 18 bits. Two knots differ by five bits more than the data has."""
    net = Net(1, 40)
    x = net.conv("x", 1, 1, 1)
    x = net.add("AveragePool", net.add("Mul", x, x), kernel_shape=[10], strides=[10])
    net.dense(net.add("Log", x), 4, 2)
    (engine,) = engines_for(calibrated(net, tmp_path, bits).stages[2])
    assert engine.resources["dsp"] == dsps


def test_a_refusal_names_a_budget_that_will_do(tmp_path):
    network, limits = calibrated(eegnet(), tmp_path), limits_within(dsp=5, bram36=1, lut=100)
    with pytest.raises(InputError) as refusal:
        Circuit.choose(network, limits, None, False, Head())
    dsps, brams, luts = map(int, re.findall(r"about (\d+)", str(refusal.value).replace(",", "")))
    Circuit.choose(network, limits_within(dsp=dsps, bram36=brams, lut=luts), None, False, Head())
    with pytest.raises(InputError) as refusal:
        Circuit.choose(network, limits_within(), 1, False, Head())
    (cycles,) = map(int, re.findall(r"about (\d+)", str(refusal.value).replace(",", "")))
    assert Circuit.choose(network, limits_within(), cycles, False, Head()).cycles == cycles
    with pytest.raises(InputError, match="cycles"):
        Circuit.choose(network, limits_within(), cycles - 1, False, Head())


def test_cycles_are_those_of_the_slowest_loop_counted_by_hand(tmp_path):
    net = Net(2, 500)
    net.dense(net.add("Relu", net.conv("x", 2, 1, 40, group=2)), 2 * 461, 2)
    network = calibrated(net, tmp_path)
    engines = [engines_for(stage)[0] for stage in network.stages]
    ring, dense = 500 * 3 + 461 * (40 + 8), 2 * 922 + 8
    circuit = Circuit(network, tuple(engines))
    assert (circuit.interval, circuit.resources["dsp"]) == (ring, 2 + 1)
    assert 0 < circuit.cycles - (ring + dense) < 100


def test_shallow_fifos_into_a_sum_would_deadlock(tmp_path, monkeypatch):
    net = Net(2, 50)
    x = net.add("Elu", net.conv("x", 2, 2, 1))
    net.dense(net.add("Add", x, net.add("Elu", net.conv(x, 2, 2, 21, pads=[0, 20]))), 100, 2)
    engines = [engines_for(stage)[0] for stage in calibrated(net, tmp_path).stages]
    assert timeline.trial_cycles(engines) > 50
    monkeypatch.setattr(timeline, "fifo_depth", lambda _: 3)
    with pytest.raises(RuntimeError, match="too shallow"):
        timeline.trial_cycles(engines)


def test_every_node_without_a_layer_is_listed(tmp_path):
    net = Net(4, 30)
    x = net.conv("x", 4, 4, 3)
    gated = net.add("Mul", x, net.add("Sigmoid", x), name="gate")
    net.dense(net.add("Concat", gated, x, axis=1, name="joined"), 8 * 28, 2)
    with pytest.raises(ModelError, match=r"2 of the nodes: gate \(Mul\).*; joined \(Concat\)"):
        plan_of(net, tmp_path)


@pytest.mark.parametrize(
    ("stage", "part", "value"),
    [
        (1, "window", [2, 1, 1]),
        (1, "window", [1, 0, 1]),
        (1, "format", ["16>; int x; //", 3]),
        (1, "sources", []),
        (2, "format", [16, 77]),
        (0, "width", 7),
        (3, "kind", "Shell"),
    ],
)
def test_a_damaged_record_is_refused(stage, part, value, tmp_path):
    record = json.loads(calibrated(eegnet(), tmp_path).record)
    record["stages"][stage][part] = value
    with pytest.raises(ModelError, match="damaged"):
        stored_network({METADATA_KEY: json.dumps(record)})

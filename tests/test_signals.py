import numpy as np
import pytest

from orbitalc.analysis.signals import input_scale, probe_trials
from orbitalc.frontend.onnx_import import from_onnx
from orbitalc.passes.canonicalize import canonicalize
from orbitalc.pipelines.source import open_source
from tests.support import ZOO, Net


def decoder(activation="Elu", gain=1.0, factors=1.0, opening=lambda net, x: x):
    """Each filter of the first layer is multiplied by its factor, and the second undoes that."""
    net = Net(4, 64)
    factors = np.broadcast_to(np.float32(factors), 6)
    first = net.weight(6, 4, 5) * np.float32(gain) * factors[:, None, None]
    x = net.add("Conv", opening(net, "x"), first, net.weight(6) * factors)
    x = net.add("Relu", x) if activation == "Relu" else x
    x = net.add("Conv", x, net.weight(6, 6, 3) / factors[None, :, None], net.weight(6))
    net.dense(net.add(activation, x), 6 * 58, 3)
    return canonicalize(from_onnx(net.model()))


def test_trials_are_signed_and_repeatable():
    graph = decoder()
    trials = probe_trials(graph, 50)
    assert (trials.shape, trials.dtype) == ((50, 4, 64), np.float32)
    assert abs(trials.mean()) < 0.05 and trials.std() == pytest.approx(1, 0.05)
    np.testing.assert_array_equal(probe_trials(graph, 3), trials[:3])
    assert not np.array_equal(probe_trials(graph, 3, seed=1), trials[:3])


@pytest.mark.parametrize("activation", ["Elu", "Relu", "Sigmoid"])
@pytest.mark.parametrize("deviation", [1, 25, 60, 1e-5, 5e-5])
def test_scale_is_the_one_trained_for(activation, deviation):
    trials = probe_trials(decoder(activation, gain=1 / deviation), 8)
    assert 1 / 4 < trials.std() / deviation < 4


@pytest.mark.parametrize("activation", ["Elu", "Relu"])
@pytest.mark.parametrize("gain", [1, 1 / 40, 3e4])
@pytest.mark.parametrize("factors", [[1e4, 1, 1, 1, 1, 1e-3], 1e-4])
def test_rescaling_that_the_next_layer_undoes_changes_nothing(activation, gain, factors):
    plain, rescaled = decoder(activation, gain), decoder(activation, gain, factors)
    np.testing.assert_array_equal(probe_trials(rescaled, 2), probe_trials(plain, 2))


def test_sees_past_a_clip_of_artefacts():
    graph = decoder(gain=1 / 40, opening=lambda net, x: net.add("Clip", x, -800.0, 800.0))
    assert input_scale(graph) == 32


def test_trials_have_the_offset_that_the_model_removes():
    offsets = np.float32([[4000], [4200], [-300], [0]])
    graph = decoder(opening=lambda net, x: net.add("Div", net.add("Sub", x, offsets), 30.0))
    centred = probe_trials(graph, 20) - offsets
    assert np.abs(centred.mean((0, 2))).max() < 4 and centred.std() == pytest.approx(32, 0.1)


def test_a_model_that_ignores_its_input_gets_unit_scale():
    assert input_scale(decoder(gain=0)) == 1


@pytest.mark.parametrize("name", ZOO)
def test_real_models(shared, name):
    in_microvolts = name == "public/eegnet_physionet_nhwc.onnx"
    graph = open_source(shared / "models" / name, None, None).graph
    assert input_scale(graph) == (32 if in_microvolts else 1)

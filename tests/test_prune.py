import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import orbitalc
from tests.decoders import eegnet
from tests.graphs import imported, masked_outputs
from tests.support import Net, assert_close, onnx_runtime, signed_trials


def pruned(net, folder, **options):
    """The kept filters of each layer, after checking the result against the masked original."""
    artifact = orbitalc.compile(
        net.save(folder / "net.onnx"), target="onnx", output=folder / "out", **options
    )
    trials, pruning = signed_trials(net.shape), artifact.report["pruning"]
    assert_close(
        orbitalc.load(artifact)(trials), masked_outputs(imported(net.model()), pruning, trials)
    )
    return {
        layer["name"]: layer["kept"] for group in pruning["groups"] for layer in group["layers"]
    }


def widths(kept):
    return {name: len(filters) for name, filters in kept.items()}


def groups(net, folder):
    return {
        group["name"]: group for group in orbitalc.inspect(net.save(folder / "net.onnx"))["groups"]
    }


def edit(net, node_name, position, change):
    """Applies `change` in place to a constant input of the node that makes or reads `node_name`."""
    node = next(node for node in net.nodes if node.name == node_name)
    tensor = next(tensor for tensor in net.initializers if tensor.name == node.input[position])
    array = numpy_helper.to_array(tensor).copy()
    change(array)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def test_eegnets_groups(tmp_path):
    found = groups(eegnet(), tmp_path)
    layers = {name: [layer["name"] for layer in group["layers"]] for name, group in found.items()}
    assert layers == {
        "temporal": ["temporal", "spatial", "depthwise"],
        "pointwise": ["pointwise"],
        "classifier": ["classifier"],
    }
    assert [group["prunable"] for group in found.values()] == [True, True, False]


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_eegnet_keeps_its_depth_multiplier_and_equals_zeroed_weights(depth, tmp_path):
    net = eegnet(temporal=8, depth=depth, pointwise=12)
    kept = pruned(net, tmp_path, prune=0.25)
    assert widths(kept) == {
        "temporal": 6,
        "spatial": 6 * depth,
        "depthwise": 6 * depth,
        "pointwise": 9,
        "classifier": 3,
    }
    stored = onnx.load(tmp_path / "out" / "pruned.onnx")
    assert [6 * depth, 1, 6, 1] in [list(tensor.dims) for tensor in stored.graph.initializer]

    def silence(name, filters):
        def change(weight):
            weight.reshape(len(weight), filters, -1)[
                :, np.setdiff1d(range(filters), kept[name])
            ] = 0

        return change

    edit(net, "pointwise", 1, silence("depthwise", 8 * depth))
    edit(net, "classifier", 1, silence("pointwise", 12))
    trials = signed_trials(net.shape)
    assert_close(*onnx_runtime(stored, trials), *onnx_runtime(net.model(), trials), 1e-5)


@pytest.mark.parametrize(
    "count, expected", [(1, (6, 12)), (2, (6, 12)), (4, (8, 12)), (8, (6, 12))]
)
def test_groups_of_a_convolution_stay_equal(count, expected, tmp_path):
    net = Net(3, 20)
    x = net.add("Relu", net.conv("x", 8, 3, 3, name="first"))
    net.dense(net.add("Relu", net.conv(x, 16, 8 // count, 3, group=count, name="second")), 256, 2)
    kept = widths(pruned(net, tmp_path, prune=0.25))
    assert (kept["first"], kept["second"]) == expected


def test_a_depthwise_layer_on_electrodes_loses_part_of_its_multiplier(tmp_path):
    net = Net(3, 20)
    net.dense(net.add("Relu", net.conv("x", 12, 1, 3, group=3, name="bank")), 216, 2)
    assert widths(pruned(net, tmp_path, prune=0.25))["bank"] == 9


def test_a_residual_sum_loses_the_same_filters_on_both_sides(tmp_path):
    net = Net(3, 20)
    x = net.conv("x", 8, 3, 1, name="skip")
    y = net.conv(net.add("Elu", net.conv(x, 4, 8, 1, name="inner")), 8, 4, 1, name="main")
    net.dense(net.add("Elu", net.add("Add", x, y)), 160, 2)
    kept = pruned(net, tmp_path, prune=0.5)
    assert kept["skip"] == kept["main"]
    assert (len(kept["skip"]), len(kept["inner"])) == (4, 2)


def test_concatenated_branches_each_lose_their_share(tmp_path):
    net = Net(3, 20)
    x = net.add(
        "Concat", net.conv("x", 4, 3, 1, name="a"), "x", net.conv("x", 8, 3, 1, name="b"), axis=1
    )
    net.dense(net.add("Elu", net.norm(x, 15)), 300, 2)
    kept = widths(pruned(net, tmp_path, prune=0.25))
    assert (kept["a"], kept["b"]) == (3, 6)


def test_no_part_of_a_split_is_emptied(tmp_path):
    net = Net(3, 20)
    parts = net.add(
        "Split", net.add("Elu", net.conv("x", 8, 3, 1, name="both")), [1, 7], axis=1, outputs=2
    )
    net.add("Add", net.dense(parts[0], 20, 2), net.dense(parts[1], 140, 2))
    kept = pruned(net, tmp_path, prune=0.9)["both"]
    assert len(kept) == 2 and kept[0] == 0


def test_filters_moved_to_the_rows(tmp_path):
    net = Net(1, 6, 20)
    x = net.add("Transpose", net.conv("x", 4, 1, 6, 1, name="spatial"), perm=[0, 2, 1, 3])
    net.dense(net.add("Relu", net.conv(x, 8, 1, 1, 5, name="temporal")), 8 * 4 * 16, 2)
    kept = widths(pruned(net, tmp_path, prune=0.25))
    assert (kept["spatial"], kept["temporal"]) == (3, 6)


def transformer():
    net = Net(10, 12)
    x = net.add("MatMul", "x", net.weight(12, 12), name="embedding")
    normed = net.add("LayerNormalization", x, net.weight(12), net.weight(12), name="norm")
    packed = net.add("MatMul", normed, net.weight(12, 60), name="qkv")
    packed = net.add(
        "Transpose", net.add("Reshape", packed, [0, 10, 3, 4, 5]), perm=[2, 0, 3, 1, 4]
    )
    q, k, v = (net.add("Gather", packed, at, axis=0) for at in range(3))
    scores = net.add("Softmax", net.add("MatMul", q, net.add("Transpose", k, perm=[0, 1, 3, 2])))
    y = net.add("Transpose", net.add("MatMul", scores, v), perm=[0, 2, 1, 3])
    x = net.add("Add", x, net.add("MatMul", net.add("Reshape", y, [0, 10, 20]), net.weight(20, 12)))
    hidden = net.add("Relu", net.add("MatMul", x, net.weight(12, 32), name="feed_forward"))
    net.dense(net.add("Add", x, net.add("MatMul", hidden, net.weight(32, 12))), 120, 2)
    return net


def test_whole_heads_and_feed_forward_units_go(tmp_path):
    kept = pruned(transformer(), tmp_path, prune=0.25)
    heads = np.reshape(kept["qkv"], (3, 3, 5)) % 20 // 5
    assert (heads == heads[:1, :, :1]).all()
    assert (len(kept["feed_forward"]), len(kept["embedding"])) == (24, 12)


def test_inspect_says_why_a_group_stays_whole(tmp_path):
    group = groups(transformer(), tmp_path)["embedding"]
    assert not group["prunable"]
    assert group["reason"] == "LayerNorm 'norm' normalizes across them"


def test_explicit_and_rounded_widths(tmp_path):
    net = eegnet(temporal=8, pointwise=22)
    kept = widths(pruned(net, tmp_path, prune=0.25, widths={"temporal": 3}, round_to=8))
    assert (kept["temporal"], kept["spatial"], kept["pointwise"]) == (3, 6, 16)


@pytest.mark.parametrize(
    "asked, message",
    [
        ({"nothing": 2}, "no group 'nothing'"),
        ({"temporal": 9}, "it has 4"),
        ({"temporal": 0}, "fewest it can have is 1"),
        ({"classifier": 2}, "model's output"),
    ],
)
def test_a_width_that_cannot_be_had_is_refused(asked, message, tmp_path):
    with pytest.raises(orbitalc.InputError, match=message):
        pruned(eegnet(), tmp_path, widths=asked)


def test_a_large_filter_that_little_reads_goes_first(tmp_path):
    net = eegnet()
    edit(net, "temporal", 1, lambda weight: np.multiply(weight[2], 5, out=weight[2]))
    edit(net, "pointwise", 1, lambda weight: np.multiply(weight[:, 4:6], 1e-3, out=weight[:, 4:6]))
    assert pruned(net, tmp_path, prune=0.25)["temporal"] == [0, 1, 3]


@pytest.mark.parametrize("seed", range(4))
def test_the_choice_ignores_a_rescaling_that_the_next_layer_undoes(seed, tmp_path):
    def network():
        net = Net(3, 40, seed=seed)
        x = net.add("Relu", net.conv("x", 12, 3, 5, name="first"))
        net.dense(net.add("Relu", net.conv(x, 12, 12, 5, name="second")), 384, 3, name="last")
        return net

    rescaled, random = network(), np.random.default_rng(seed)
    for layer, reader in (("first", "second"), ("second", "last")):
        factors = (10 ** random.uniform(-1.5, 1.5, 12)).astype(np.float32)
        for position in (1, 2):
            edit(rescaled, layer, position, lambda w, f=factors: np.multiply(w.T, f, out=w.T))
        edit(
            rescaled,
            reader,
            1,
            lambda w, f=factors: np.divide(v := w.reshape(len(w), 12, -1), f[:, None], out=v),
        )
    assert pruned(rescaled, tmp_path, prune=0.5) == pruned(network(), tmp_path, prune=0.5)

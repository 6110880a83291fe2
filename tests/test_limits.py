"""Small files that ask for too much are refused at once, and external data stays in its folder."""

import io
import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import orbitalc
from orbitalc.data.limits import check_trials
from orbitalc.frontend.onnx_file import read_onnx
from tests.decoders import eegnet
from tests.recordings import CUT, write_edf
from tests.support import Net
from tests.test_data_support import study

WIDE = 100_000
LONG = [2 * WIDE, WIDE]
CAPPED = """
import json, resource, sys, time
from pathlib import Path
import onnx.reference.ops, psutil, orbitalc.api.compiling
from orbitalc.data import Reading, load_trials

resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**29,) * 2)
orbitalc.frontend.limits.MAX_MODEL_BYTES //= 8  # the cap is smaller than the real limit
results = {}
for path in Path(sys.argv[1]).glob("*.*"):
    start, message = time.process_time(), "accepted"
    try:
        orbitalc.inspect(path) if path.suffix == ".onnx" else load_trials(path, Reading())
    except orbitalc.InputError as error:
        message = str(error).replace(str(path), "")
    results[path.name] = message, time.process_time() - start
print(json.dumps(results))
"""


def folding(make):
    def write(path):
        net = Net(4)
        net.add("Add", "x", net.add("ReduceMax", make(net), keepdims=0))
        net.save(path)

    return write


def layer(op_type, *operands, batch="n", **attributes):
    def write(path):
        net = Net(1, 4, batch=batch, opset=20)
        net.add(op_type, "x", *operands, **attributes)
        net.save(path)

    return write


def ones(net, *shape):
    return net.add("ConstantOfShape", list(shape))


def chain(net, op_type, x, count):
    for _ in range(count):
        x = net.add(op_type, x)
    return x


def many_nodes(path):
    net = Net(4)
    chain(net, "Relu", "x", 20_001)
    net.save(path)


def nested_functions(path, depth=30):
    def call(level, *ports):
        return helper.make_node(f"F{level % 31}", *ports, domain="local")

    model = Net(4).model("y")
    model.opset_import.append(helper.make_opsetid("local", 1))
    model.graph.node.append(call(0, ["x"], ["y"]))
    for level in range(depth):
        body = [call(level + 1, ["a"], ["b"]), call(level + 1, ["b"], ["c"])]
        function = helper.make_function("local", f"F{level}", "a", "c", body, model.opset_import)
        model.functions.append(function)
    onnx.save(model, path)


def external(name, location):
    entries = [{"key": "location", "value": location}]
    return TensorProto(
        name=name, dims=[4], data_type=1, data_location="EXTERNAL", external_data=entries
    )


def shared_bytes(path):
    path.with_name("weights").write_bytes(bytes(2**20))
    net = Net(4)
    net.add("Relu", "x")
    net.initializers += [external(f"w{number}", "weights") for number in range(4000)]
    path.write_bytes(net.model().SerializeToString())


def long_file(path):
    path.touch()
    os.truncate(path, 2**31)  # sparse


def npz(key, shape, dtype="<f4", claimed=False):
    """An array with a header and no data. The zip's directory may claim that the data is there."""

    def write(path):
        np.savez(path, **{name: x for name, x in study(4).items() if name != key})
        header = {"descr": dtype, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(content := io.BytesIO(), header)
        with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(f"{key}.npy", content.getvalue())
            archive.filelist[-1].file_size += claimed * int(np.prod(shape)) * 4

    return write


# Each file's writer, and what its refusal must say.
BOMBS = {
    "long.onnx": (long_file, "limit"),
    "nodes.onnx": (many_nodes, "limit of 20,000"),
    "functions.onnx": (nested_functions, "limit of 20,000"),
    "recursion.onnx": (lambda path: nested_functions(path, 31), "calls itself"),
    "shared.onnx": (shared_bytes, "limit"),
    "batch.onnx": (layer("Relu", batch=2**30), "limit"),
    "tile.onnx": (layer("Tile", [1, 1, 2**30]), "limit"),
    "expand.onnx": (layer("Expand", [1, 2**30, 1]), "limit"),
    "pad.onnx": (layer("Pad", [0, 0, 0, 0, 0, 2**31], mode="edge"), "limit"),
    "stride.onnx": (
        layer("AveragePool", kernel_shape=[2], pads=[0, 2**40], strides=[2**40]),
        "limit",
    ),
    "power.onnx": (layer("Pow", float("inf")), "limit"),
    "frames.onnx": (layer("STFT", 2**62, "", 1), "limit"),
    "fill.onnx": (folding(lambda net: ones(net, WIDE, WIDE)), "limit"),
    "range.onnx": (folding(lambda net: net.add("Range", 0.0, 1e10, 1.0)), "limit"),
    "outer.onnx": (folding(lambda n: n.add("Add", ones(n, WIDE, 1), ones(n, WIDE))), "limit"),
    "product.onnx": (
        folding(lambda n: n.add("MatMul", ones(n, WIDE, 1), ones(n, 1, WIDE))),
        "limit",
    ),
    "repeat.onnx": (folding(lambda n: n.add("Tile", ones(n, WIDE), [WIDE])), "limit"),
    "join.onnx": (folding(lambda n: n.add("Concat", *[ones(n, 2**20)] * 999, axis=0)), "limit"),
    "hot.onnx": (folding(lambda n: n.add("OneHot", [0], 2**33, np.float32([0, 1]))), "limit"),
    "copies.onnx": (folding(lambda net: chain(net, "Neg", ones(net, 2**22), 200)), "limit"),
    "cube.onnx": (folding(lambda n: n.add("MatMul", *[ones(n, 2**12, 2**12)] * 2)), "steps"),
    "terms.onnx": (
        folding(lambda n: n.add("Einsum", *[ones(n, 999, 999)] * 3, equation="ab,...c,de->...")),
        "steps",
    ),
    "taps.onnx": (folding(lambda n: n.add("Conv", *(ones(n, 1, 1, x) for x in LONG))), "steps"),
    "pool.onnx": (
        folding(lambda n: n.add("MaxPool", ones(n, 1, 1, LONG[0]), kernel_shape=LONG[1:])),
        "steps",
    ),
    "lie.npz": (npz("X", (10**4, 128, 10**4)), "damaged"),
    "bomb.npz": (npz("X", (10**6, 128, 10**4), claimed=True), "limit"),
    "memory.npz": (npz("X", (10**4, 128, 7500), claimed=True), "does not fit in memory"),
    "hollow.npz": (npz("X", (10**12, 0, 0)), "limit"),
    "labels.npz": (npz("y", (10**9,), claimed=True), "limit"),
    "names.npz": (npz("ch_names", (10**10,), "<U0"), "limit"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_bombs_are_refused_quickly_under_a_memory_cap(tmp_path):
    for name, (write, _) in BOMBS.items():
        write(tmp_path / name)
    output = subprocess.check_output([sys.executable, "-c", CAPPED, tmp_path], timeout=300)
    results = json.loads(output)
    assert results.keys() == BOMBS.keys()
    wrong = {name: x for name, x in results.items() if BOMBS[name][1] not in x[0] or x[1] > 5}
    assert not wrong


def test_the_steps_of_an_import_add_up(tmp_path, monkeypatch):
    monkeypatch.setattr("orbitalc.frontend.folding_work.MAX_FOLDING_STEPS", 5000)
    folding(lambda net: chain(net, "Neg", ones(net, 100), 10))(path := tmp_path / "a.onnx")
    orbitalc.inspect(path)
    folding(lambda net: chain(net, "Neg", ones(net, 100), 30))(path)
    with pytest.raises(orbitalc.ModelError, match="limit of 5,000 steps; export"):
        orbitalc.inspect(path)


def test_what_users_bring_is_allowed(tmp_path):
    check_trials((10_000, 128, 30 * 2048), "the data")
    net = eegnet(electrodes=128, samples=30_000, temporal=8)
    assert orbitalc.inspect(net.save(tmp_path / "a.onnx"))["input_shape"] == [1, 128, 30_000]


def test_a_window_longer_than_its_recording(tmp_path):
    pytest.importorskip("mne")
    write_edf(path := tmp_path / "run.edf")
    with pytest.raises(orbitalc.InputError, match="in seconds"):
        orbitalc.train("splr-elm", path, output=tmp_path / "a.onnx", **CUT | {"tmax": 4e9})


def test_a_pt2_file_that_makes_a_huge_tensor(tmp_path):
    torch = pytest.importorskip("torch")

    class Huge(torch.nn.Module):
        def forward(self, x):
            return x + torch.ones(2**20, 2**20).mean()

    torch.export.save(torch.export.export(Huge(), (torch.ones(1, 4),)), tmp_path / "a.pt2")
    with pytest.raises(orbitalc.ModelError, match="past the limit"):
        orbitalc.inspect(tmp_path / "a.pt2")


def holding(place, tensor):
    model = Net(4).model("y")
    graph, node = model.graph, helper.make_node("Relu", ["x"], ["y"])
    sparse = helper.make_sparse_tensor(tensor, numpy_helper.from_array(np.arange(4)), [4])
    values = {"attribute": tensor, "list": [tensor], "sparse attribute": sparse}
    values["subgraph"] = inner = helper.make_graph([], "inner", [], [], [tensor])
    if place in values:
        node.attribute.append(helper.make_attribute("value", values[place]))
    graph.node.append(node)
    graph.initializer.extend([tensor] * (place == "initializer"))
    graph.sparse_initializer.extend([sparse] * (place == "sparse"))
    if place == "function":
        model.functions.add().node.append(helper.make_node("If", [], [], then_branch=inner))
    if place == "default":
        model.functions.add().attribute_proto.append(helper.make_attribute("value", tensor))
    return model.SerializeToString()


@pytest.mark.parametrize(
    "place",
    [
        "initializer",
        "attribute",
        "list",
        "sparse attribute",
        "subgraph",
        "sparse",
        "function",
        "default",
    ],
)
def test_external_data_stays_in_the_models_folder(place, tmp_path):
    (folder := tmp_path / "modèle 1").mkdir()
    (outside := tmp_path / "outside").write_bytes(b"sixteen  secrets")
    (folder / "inside").write_bytes(b"sixteen  numbers")
    (folder / "link").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    for location in ("../outside", str(outside), "link", "up/outside", "a/../../outside", "", "\0"):
        (path := folder / "model.onnx").write_bytes(holding(place, external("w", location)))
        with pytest.raises(orbitalc.ModelError, match="external data"):
            read_onnx(path)
    path.write_bytes(holding(place, external("w", "./inside")))
    assert b"sixteen  numbers" in read_onnx(path).SerializeToString()

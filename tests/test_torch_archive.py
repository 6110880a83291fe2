"""`.pt2` files, which are read without running anything in them."""

import json
import pickle
import zipfile

import pytest

from orbitalc.errors import InputError, ModelError
from orbitalc.frontend.onnx_import import from_onnx

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from orbitalc.frontend.torch_export import read_pt2  # noqa: E402
from tests.test_torch_export import (  # noqa: E402
    SHAPE,
    Function,
    NoGradMaxNorm,
    assert_same_function,
    decoder,
    switching_modes,
)

pytestmark = pytest.mark.usefixtures("one_seeded_thread")


def save(module, path, batch=1, **settings):
    torch.export.save(torch.export.export(module, (torch.zeros(batch, *SHAPE),), **settings), path)
    return path


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return save(decoder(NoGradMaxNorm).eval(), tmp_path_factory.mktemp("pt2") / "model.pt2")


def test_a_pt2_file(archive):
    model = read_pt2(archive)
    assert_same_function(model, decoder(NoGradMaxNorm))
    graph = from_onnx(model)
    assert {"BatchNorm", "Dropout"} < {node.op.title for node in graph.nodes}
    assert "spatial.weight" in {constant.name for constant in graph.constants}


def test_a_pt2_file_that_switches_modes(tmp_path):
    module = switching_modes()
    assert_same_function(read_pt2(save(module, tmp_path / "model.pt2")), module)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_pt2_file_with_a_larger_batch(tmp_path, dynamic):
    module = Function(
        lambda self, x: self.head(
            torch.cat(x.reshape(x.shape[0] * 4, 32).split(16, 1)[::-1], 1)
        ).view(x.shape[0], -1),
        head=nn.Linear(32, 2),
    )
    shapes = ({0: torch.export.Dim.DYNAMIC},) if dynamic else None
    model = read_pt2(save(module, tmp_path / "model.pt2", 3, dynamic_shapes=shapes))
    assert from_onnx(model).input_port.batch == (1 if dynamic else 3)
    assert_same_function(model, module)


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(4)])
def test_a_pt2_file_saved_in_training_mode_is_refused(tmp_path, layer):
    with pytest.raises(ModelError, match="training mode"):
        read_pt2(save(layer, tmp_path / "model.pt2"))


def test_files_that_are_not_pt2(archive, tmp_path):
    path = tmp_path / "model.pt2"
    with pytest.raises(InputError, match="does not exist"):
        read_pt2(path)
    for content in (b"", b"text", archive.read_bytes()[:2000]):
        path.write_bytes(content)
        with pytest.raises(ModelError, match=r"not a \.pt2 file"):
            read_pt2(path)
    torch.save(nn.ReLU(), path)
    with pytest.raises(ModelError, match=r"use torch\.export\.save"):
        read_pt2(path)


class Tampered:
    """A copy of an archive to edit. Every payload only creates the file `marker`."""

    def __init__(self, archive, folder):
        with zipfile.ZipFile(archive) as source:
            self.entries = {n.partition("/")[2]: source.read(n) for n in source.namelist()}
        self.path, self.marker = folder / "tampered.pt2", folder / "marker"
        self.code = f"open({str(self.marker)!r}, 'w')"
        self.program = json.loads(self.entries["models/model.json"])
        self.weights = json.loads(self.entries["data/weights/model_weights_config.json"])
        self.graph = self.program["graph_module"]["graph"]

    def __reduce__(self):
        return open, (str(self.marker), "w")

    def read(self):
        self.entries["models/model.json"] = json.dumps(self.program)
        self.entries["data/weights/model_weights_config.json"] = json.dumps(self.weights)
        with zipfile.ZipFile(self.path, "w") as target:
            for name, content in self.entries.items():
                target.writestr(f"model/{name}", content)
        try:
            return read_pt2(self.path)
        finally:
            assert not self.marker.exists()


@pytest.fixture
def tampered(archive, tmp_path):
    return Tampered(archive, tmp_path)


def test_code_in_a_pt2_file_is_ignored(tampered):
    tampered.entries["data/sample_inputs/model.pt"] = pickle.dumps(tampered)
    tampered.entries["data/weights/model.pt"] = pickle.dumps(tampered)
    tampered.entries["data/aotinductor/model/model.wrapper.so"] = b"not a library"
    tampered.program["guards_code"] = [tampered.code]
    sizes = tampered.graph["tensor_values"]["input"]["sizes"]
    sizes[2] = {"as_expr": {"expr_str": tampered.code, "hint": {"as_int": 32}}}
    name = f'x"); {tampered.code}\n# '
    tampered.weights["config"][name] = tampered.weights["config"].pop("head.bias")
    text = json.dumps(tampered.program)
    for old in ("head.bias", "p_head_bias", "elu"):
        assert json.dumps(old) in text
        text = text.replace(json.dumps(old), json.dumps(name + old * (old != "head.bias")))
    tampered.program = json.loads(text)
    assert_same_function(tampered.read(), decoder(NoGradMaxNorm))


def test_a_pickled_weight_is_refused(tampered):
    payload = tampered.weights["config"]["head.bias"]
    payload["use_pickle"] = True
    tampered.entries[f"data/weights/{payload['path_name']}"] = pickle.dumps(tampered)
    with pytest.raises(ModelError, match=r"'head\.bias' is pickled"):
        tampered.read()


@pytest.mark.parametrize(
    "target",
    [
        "torch.os.mkdir",
        "torch.serialization.load",
        "_operator.attrgetter",
        "torch.ops.aten.save.default",
        "torch.ops.aten.from_file.default",
        "torch.ops.aten._reshape_alias.default",
        "torch.ops.higher_order.cond",
    ],
)
def test_only_tensor_operators_are_called(tampered, target):
    inputs = [{"name": "filename", "arg": {"as_string": str(tampered.marker)}, "kind": 1}]
    tampered.graph["nodes"].insert(0, {"target": target, "inputs": inputs, "outputs": []})
    with pytest.raises(ModelError, match="not a supported tensor operator"):
        tampered.read()


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("sizes", [{"as_int": 2**40}], "past the limit"),
        ("strides", [{"as_int": 1000}], "damaged"),
        ("storage_offset", {"as_int": -1}, "negative"),
        ("dtype", "float", "damaged"),
    ],
)
def test_a_damaged_weight_is_refused(tampered, field, value, message):
    tampered.weights["config"]["head.bias"]["tensor_meta"][field] = value
    with pytest.raises(ModelError, match=message):
        tampered.read()

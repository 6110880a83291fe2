"""ONNX's own node tests against the cpu target. Each passes, or is refused at import."""

import functools
import warnings

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import orbitalc
from orbitalc.ops.reader import READERS

# They have no case that takes and gives floats: the cases cast between other types.
WITHOUT_FLOAT_CASES = {"Cast", "CastLike", "QuantizeLinear", "DequantizeLinear"}


@functools.cache
def cases_by_operator():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [case for case in collect_testcases(None) if len(case.model.graph.node) == 1]
    return {op: [c for c in cases if c.model.graph.node[0].op_type == op] for op in READERS}


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def with_one_input(case):
    """The case with every input but its first float one turned into a weight."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs = [as_array(value) for value in case.data_sets[0][0]]
    trial = int(model.graph.node[0].op_type == "Where")
    for at, declared in reversed(list(enumerate(model.graph.input))):
        if at != trial:
            weight = numpy_helper.from_array(np.asarray(inputs[at]), declared.name)
            model.graph.initializer.append(weight)
            del model.graph.input[at]
    return model, inputs[trial], [as_array(value) for value in case.data_sets[0][1]]


def add_batch_axis(model, x, outputs):
    """Makes the whole tensor one trial, so that the case may use its first axis as it likes."""
    graph = model.graph

    def reshape(source, result, shape):
        graph.initializer.append(
            numpy_helper.from_array(np.int64(shape).reshape(-1), f"{result}.to")
        )
        return helper.make_node("Reshape", [source, f"{result}.to"], [result])

    graph.node.insert(0, reshape("trial", graph.input[0].name, x.shape))
    for declared, y in zip(graph.output, outputs, strict=True):
        graph.node.append(reshape(declared.name, f"{declared.name}.out", (1, *y.shape)))
    names = ["trial", *(f"{declared.name}.out" for declared in graph.output)]
    x = x.reshape(1, -1)
    shapes = [x.shape, *((1, *y.shape) for y in outputs)]
    for declared, name, shape in zip([*graph.input, *graph.output], names, shapes, strict=True):
        kind = declared.type.tensor_type.elem_type
        declared.CopyFrom(helper.make_tensor_value_info(name, kind, shape))
    return model, x, [y[None] for y in outputs]


def passes(case, model, x, outputs, folder):
    """False if the case is refused. A wrong result fails the test."""
    onnx.save(model, folder / "case.onnx")
    try:
        artifact = orbitalc.compile(folder / "case.onnx", target="cpu", output=folder / "out")
    except orbitalc.ModelError:
        return False
    except orbitalc.CheckError as error:
        raise AssertionError(case.name) from error
    results = orbitalc.load(artifact)(x)
    for actual, expected in zip(results if len(outputs) > 1 else [results], outputs, strict=True):
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        tolerances = {"rtol": case.rtol, "atol": max(case.atol, 1e-6 * scale)}
        assert actual.shape == expected.shape, case.name
        np.testing.assert_allclose(actual, expected, **tolerances, err_msg=case.name)
    return True


@pytest.mark.xdist_group("node cases")
@pytest.mark.parametrize("operator", sorted(READERS.keys() - WITHOUT_FLOAT_CASES))
def test_every_case_passes_or_is_refused(operator, tmp_path):
    passed = 0
    for case in cases_by_operator()[operator]:
        model, x, outputs = with_one_input(case)
        # A case is tried as it stands, and where that is refused, as a single trial.
        passed += passes(case, model, x, outputs, tmp_path) or (
            isinstance(x, np.ndarray | np.generic)
            and passes(case, *add_batch_axis(model, x, outputs), tmp_path)
        )
    print(f"{operator}: {passed} of {len(cases_by_operator()[operator])} cases pass")
    assert passed

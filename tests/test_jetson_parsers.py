"""The board's parsers, on what real tools have printed."""

import json
import shutil

import pytest

from orbitalc.targets.jetson.board import state
from orbitalc.targets.jetson.board.layers import describe_layers
from orbitalc.targets.jetson.board.power import find_meter, tegrastats_watts
from tests.jetson_support import power_files


@pytest.fixture
def samples(shared):
    return shared / "data" / "tensorrt"


@pytest.mark.parametrize(
    ("name", "watts"),
    [
        ("older_board_beszel", [5.297]),
        ("orin_nano_beszel", [12.479, 4.824]),
        ("orin_nano_jp621", [4.761, 4.761, 6.626]),
        ("orin_nano_jp721", [3.582, 3.462, 3.462]),
    ],
)
def test_tegrastats(samples, name, watts):
    lines = (samples / f"tegrastats_{name}.log").read_text().splitlines()
    assert list(map(tegrastats_watts, lines))[:3] == watts


def test_a_board_without_a_total_rail_has_no_reading(tmp_path, monkeypatch):
    assert tegrastats_watts("VDD_GPU_SOC 2398mW/2398mW VIN_SYS_5V0 3825mW/3825mW") is None
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_meter(power_files(tmp_path)).watts() == 6
    next(tmp_path.rglob("curr2_input")).unlink()
    assert find_meter(tmp_path) is None


def test_the_boards_state(samples, tmp_path, monkeypatch):
    files = {"nvpmodel": "nvpmodel_q_jp721.txt", "jetson_clocks": "jetson_clocks_show_jp721.txt"}
    monkeypatch.setattr(state, "_output", lambda tool, _: (samples / files[tool]).read_text())
    (tmp_path / "etc").mkdir()
    shutil.copy(samples / "nv_tegra_release_jp721.txt", tmp_path / "etc" / "nv_tegra_release")
    assert state.board_state(tmp_path) == {
        "l4t": "39.2.1",
        "power_mode": "25W",
        "clocks_mhz": {"GPU": [306, 918], "CPU": [730, 1344], "memory": [204, 3199]},
        "clocks_fixed": False,
    }


def test_reformats_and_their_share_of_the_time(samples):
    listing = (samples / "trex_mobilenet_qat.graph.json").read_text()
    _, *profile = json.loads((samples / "trex_mobilenet_qat.profile.json").read_text())
    found = describe_layers(listing, {row["name"]: row["timeMs"] for row in profile})
    assert (found["layers"], len(found["conversions"])) == (72, 18)
    percentages = {row["name"]: row["percentage"] for row in profile}
    for conversion in found["conversions"]:
        assert 100 * conversion["share"] == pytest.approx(percentages[conversion["name"]], rel=1e-3)


@pytest.mark.parametrize(
    ("file", "counts"),
    [("trex_resnet_fp16.graph.json", (25, 2)), ("orin_nano_trt1016_gemm.layers.json", (1, 0))],
)
def test_other_listings(samples, file, counts):
    found = describe_layers((samples / file).read_text(), {})
    assert (found["layers"], len(found["conversions"])) == counts


def test_conversions_inside_generated_kernels_count():
    steps = ["CastConc", "TraRes", "MulMinMaxRounCast", "MulSumAdd", "ConvElu"]
    layers = [{"Name": f"__myl_{name}_myl0_1", "LayerType": "kgen"} for name in steps]
    found = describe_layers(json.dumps({"Layers": layers}), {})["conversions"]
    assert [(one["name"].split("_")[3], one["fused"]) for one in found] == [
        ("CastConc", False),
        ("TraRes", False),
        ("MulMinMaxRounCast", True),
    ]

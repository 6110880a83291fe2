"""build.tcl, run under tclsh against a stand-in for Vivado."""

import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from orbitalc.errors import InputError
from orbitalc.targets.zcu104.reports import read_reports
from orbitalc.targets.zcu104.vivado import CAPACITY, Core, Stream, write_project

STAND_IN = Path(__file__).parent / "stand_ins" / "vivado.tcl"
CORE = Core(
    "splr_top",
    ("splr_top.v", "splr_part.v"),
    (Stream("frames", 128), Stream("labels", 32)),
    Stream("results", 32),
)


def run_vivado(folder, fault=""):
    """Runs from outside the folder."""
    if not shutil.which("tclsh"):
        pytest.skip("needs tclsh")
    return subprocess.run(
        ["tclsh", STAND_IN, "-mode", "batch", "-source", Path(folder.name, "build.tcl")],
        cwd=folder.parent,
        env={**os.environ, "STAND_IN_FAULT": fault},
        capture_output=True,
        text=True,
        timeout=60,
    )


def write_core(folder, core):
    result = f"m_axis_{core.output.name}"
    ports = ["input wire aclk", "input wire aresetn"]
    ports += ["input wire [11:0] s_axi_awaddr"] * core.has_axi_lite
    ports += [f"input wire [{each.bits - 1}:0] s_axis_{each.name}_tdata" for each in core.inputs]
    ports += [f"output wire [{core.output.bits - 1}:0] {result}_tdata"]
    ports += [f"output wire {result}_tkeep", f"output reg {result}_tlast"]
    (folder / "splr_top.v").write_text(f"module splr_top ({', '.join(ports)});\nendmodule\n")
    (folder / "splr_part.v").write_text("module splr_part;\nendmodule\n")
    write_project(folder, core, 224)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def overlay_files(folder):
    return sorted(path.name for path in [*folder.rglob("*.bit"), *folder.glob("vivado/*.hwh")])


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "my model 2"
    folder.mkdir()
    write_core(folder, CORE)
    return folder


def test_builds_an_overlay_and_reports_the_real_clock(folder):
    assert read_reports(folder) is None
    run = run_vivado(folder)
    assert run.returncode == 0, run.stderr
    assert overlay_files(folder) == ["overlay.bit", "overlay.hwh"]
    assert list(folder.parent.iterdir()) == [folder]
    assert "The clock is 223.998 MHz, for 224.000 MHz asked." in run.stdout
    reports = read_reports(folder)
    assert (reports["clock_mhz"], reports["timing_met"]) == (223.998, True)
    assert (folder / reports["bitstream"]).is_file()
    assert reports["resources"].keys() == CAPACITY.keys()


def test_the_block_design_is_what_the_bus_expects(folder):
    lines = run_vivado(folder).stdout.splitlines()
    assert {
        "property project board_part xilinx.com:zcu104:part0:1.1",
        "property dma_frames c_sg_length_width 26",
        "property dma_labels c_sg_length_width 26",
        "bus dma_frames/M_AXIS_MM2S core/s_axis_frames",
        "bus dma_labels/M_AXIS_MM2S core/s_axis_labels",
        "bus core/m_axis_results dma_frames/S_AXIS_S2MM",
        "address ps/Data 0xA0000000 0x1000 core/s_axi",
    } <= set(lines)
    clocks = {line.split()[1] for line in lines if line.startswith("net") and line.endswith("clk")}
    assert clocks == {"clocking/clk_out1"}


@pytest.mark.parametrize(
    "changes",
    [
        {"inputs": (Stream("trials", 64),), "output": Stream("scores", 64), "has_axi_lite": False},
        {"inputs": tuple(Stream(name, 32) for name in "abcd")},
    ],
)
def test_builds_around_other_cores(folder, changes):
    write_core(folder, replace(CORE, **changes))
    run = run_vivado(folder)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("board", "does not know the ZCU104"),
        ("synth_1", "synth_1 failed"),
        ("impl_1", "impl_1 failed"),
        ("timing", "Timing is not met"),
        ("bitstream", "design rule"),
    ],
)
def test_a_failed_build_leaves_no_overlay_even_after_a_good_one(folder, fault, message):
    assert run_vivado(folder).returncode == 0
    run = run_vivado(folder, fault)
    assert run.returncode == 1
    assert message in run.stderr
    assert overlay_files(folder) == []
    reports = read_reports(folder)
    if fault in ("timing", "bitstream"):
        assert (reports["timing_met"], reports["bitstream"]) == (fault != "timing", None)
    else:
        assert reports is None


def test_a_second_build_keeps_the_users_files(folder):
    run_vivado(folder)
    notes = [folder / place / "notes.txt" for place in ("vivado", "vivado/run1/overlay.gen")]
    for path in notes:
        path.write_text("mine")
    assert run_vivado(folder).returncode == 0
    assert [path.read_text() for path in notes] == ["mine", "mine"]


def test_reports_last_until_a_recompile_changes_something(folder):
    run_vivado(folder)
    write_core(folder, CORE)
    assert read_reports(folder) is not None
    write_project(folder, CORE, 200)
    assert read_reports(folder) is None


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("splr_top.v", "[127:0]", "[63:0]", "is stream128 but core/s_axis_frames is stream64"),
        ("splr_top.v", "s_axis_labels", "s_axis_classes", "there is no core/s_axis_labels"),
        ("splr_top.v", "_tlast", "_tuser", "needs m_axis_results_tlast"),
        ("build.tcl", "PSU__USE__M_AXI_GP1 0", "", "M_AXI_HPM1_FPD is not connected"),
        ("build.tcl", "c_include_s2mm 1", "c_include_s2mm 0", "there is no dma_frames/S_AXIS_S2MM"),
        ("build.tcl", "c_sg_length_width", "c_length_width", "no property CONFIG.c_length_width"),
        ("build.tcl", "clock_pins core/aclk", "", "core/aclk is not driven"),
        ("build.tcl", "core/aresetn", "core/aresetn core/aresetn", "driven twice"),
        ("build.tcl", "map_address $dma/", "list $dma/", "has no addresses"),
        ("build.tcl", "incr offset 0x10000", "", "overlaps"),
    ],
)
def test_the_stand_in_catches_mistakes(folder, name, old, new, message):
    edit(folder / name, old, new)
    run = run_vivado(folder)
    assert run.returncode == 1
    assert message in run.stderr.splitlines()[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"top": "my top"}, "cannot use the name"),
        ({"sources": ("rtl/top.v",)}, "cannot use the name"),
        ({"inputs": ()}, "1 to 4 input streams"),
        ({"inputs": tuple(Stream(name, 32) for name in "abcde")}, "1 to 4 input streams"),
        ({"inputs": (Stream("a", 32), Stream("a", 64))}, "different names"),
    ],
)
def test_refuses_a_core_that_cannot_be_built(changes, message):
    with pytest.raises(InputError, match=message):
        replace(CORE, **changes)


def test_refuses_a_width_that_the_dma_lacks():
    with pytest.raises(InputError, match="48 bits"):
        Stream("frames", 48)


@pytest.mark.parametrize("clock_mhz", [0, 334, float("nan")])
def test_refuses_an_impossible_clock(tmp_path, clock_mhz):
    with pytest.raises(InputError, match="from 10 to 333 MHz"):
        write_project(tmp_path, CORE, clock_mhz)

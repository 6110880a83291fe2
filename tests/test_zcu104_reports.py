"""Reading Vivado's reports. The samples have its layout and made-up figures."""

import json
import shutil

import pytest

from orbitalc.errors import InputError
from orbitalc.targets.zcu104.reports import read_reports

TIMING = """\
--------------------------------------------------------------------
| Design Timing Summary
| ---------------------
--------------------------------------------------------------------

    WNS(ns)      TNS(ns)  TNS Failing Endpoints      WHS(ns)
    -------      -------  ---------------------      -------
      0.214        0.000                      0        0.011


All user specified timing constraints are met.


--------------------------------------------------------------------
| Clock Summary
| -------------
--------------------------------------------------------------------

Clock                         Waveform(ns)    Period(ns)      Frequency(MHz)
-----                         ------------    ----------      --------------
clk_pl_0                      {0.000 5.000}   10.000          100.000
  clk_out1_system_clocking_0  {0.000 2.232}   4.464           223.998

Clock                           WNS(ns)      TNS(ns)
-----                           -------      -------
  clk_out1_system_clocking_0      0.214        0.000
"""
UTILIZATION = """\
+----------------------------+-------+-------+------------+-----------+-------+
|          Site Type         |  Used | Fixed | Prohibited | Available | Util% |
+----------------------------+-------+-------+------------+-----------+-------+
| CLB LUTs                   | 27011 |     0 |          0 |    230400 | 11.72 |
|   LUT as Logic             | 21900 |     0 |          0 |    230400 |  9.51 |
|   LUT as Memory            |  5111 |     0 |          0 |    101760 |  5.02 |
| CLB Registers              | 25340 |     0 |          0 |    460800 |  5.50 |
+----------------------------+-------+-------+------------+-----------+-------+
| Block RAM Tile             |   6.5 |     0 |          0 |       312 |  2.08 |
|   RAMB36/FIFO*             |     6 |     0 |          0 |       312 |  1.92 |
| URAM                       |     2 |     0 |          0 |        96 |  2.08 |
+----------------------------+-------+-------+------------+-----------+-------+
| DSPs                       |     0 |     0 |          0 |      1728 |  0.00 |
"""
POWER = """\
+--------------------------+--------------+
| Total On-Chip Power (W)  | 3.871        |
| Dynamic (W)              | 3.176        |
+--------------------------+--------------+

| On-Chip                  | Power (W) | Used     | Available | Utilization (%) |
| Clocks                   |     0.120 |        5 |       --- |             --- |
| PS8                      |     2.650 |        1 |       --- |             --- |
"""
REPORTS = {"timing.rpt": TIMING, "utilization.rpt": UTILIZATION, "power.rpt": POWER}
FIGURES = {
    "clock_mhz": 223.998,
    "worst_slack_ns": 0.214,
    "timing_met": True,
    "resources": {
        "lut": 27011,
        "lut_memory": 5111,
        "ff": 25340,
        "bram36": 6.5,
        "uram": 2,
        "dsp": 0,
    },
    "watts": 3.871,
    "processing_system_watts": 2.65,
    "bitstream": None,
}


@pytest.fixture
def run(tmp_path):
    run = tmp_path / "vivado" / "run3"
    (run / "sources").mkdir(parents=True)
    for name in ("build.tcl", "top.v"):
        for place in (tmp_path, run / "sources"):
            (place / name).write_text(name)
    for name, text in REPORTS.items():
        (run / name).write_text(text)
    (run.parent / "latest_run.txt").write_text("run3\n")
    return run


def test_reads_every_figure(tmp_path, run):
    assert json.dumps(read_reports(tmp_path)) == json.dumps(FIGURES)


def test_reads_windows_line_ends_and_padded_lines(tmp_path, run):
    padded = TIMING.replace("223.998\n", "223.998   \n").replace("-\n      0", "-  \n      0")
    (run / "timing.rpt").write_bytes(padded.replace("\n", "\r\n").encode())
    assert read_reports(tmp_path) == FIGURES


@pytest.mark.parametrize(("old", "new", "slack"), [("0.214", "-0.3", -0.3), ("0.011", "-1", 0.214)])
def test_a_setup_or_hold_miss_is_a_miss(tmp_path, run, old, new, slack):
    missed = TIMING.replace(
        "All user specified timing constraints are", "Timing constraints are not"
    )
    (run / "timing.rpt").write_text(missed.replace(old, new))
    assert read_reports(tmp_path) == {**FIGURES, "timing_met": False, "worst_slack_ns": slack}


def test_power_may_have_a_warning_and_no_processing_system(tmp_path, run):
    (run / "power.rpt").write_text("| Total On-Chip Power (W) | 61.2 (Junction temp exceeded!) |\n")
    assert read_reports(tmp_path) == {**FIGURES, "watts": 61.2, "processing_system_watts": None}


@pytest.mark.parametrize(
    "change",
    [
        lambda folder: (folder / "top.v").write_text("edited"),
        lambda folder: (folder / "top.v").unlink(),
        lambda folder: (folder / "vivado" / "latest_run.txt").unlink(),
        lambda folder: shutil.rmtree(folder / "vivado" / "run3"),
    ],
)
def test_reports_of_other_sources_are_not_read(tmp_path, run, change):
    change(tmp_path)
    assert read_reports(tmp_path) is None


@pytest.mark.parametrize("name", [*REPORTS, "../latest_run.txt"])
def test_a_binary_file_is_named(tmp_path, run, name):
    (run / name).write_bytes(bytes(range(256)))
    with pytest.raises(InputError, match=f"{(run / name).name} is damaged"):
        read_reports(tmp_path)


@pytest.mark.parametrize(
    ("name", "end"), [("timing.rpt", "3.998"), ("utilization.rpt", "| URAM"), ("power.rpt", "71 ")]
)
def test_a_report_that_is_cut_short_gives_no_figure(tmp_path, run, name, end):
    (run / name).write_text(REPORTS[name].partition(end)[0])
    with pytest.raises(InputError, match="is damaged: it lacks"):
        read_reports(tmp_path)


def test_a_missing_report_is_named(tmp_path, run):
    (run / "power.rpt").unlink()
    with pytest.raises(InputError, match=r"cannot read .*power\.rpt"):
        read_reports(tmp_path)

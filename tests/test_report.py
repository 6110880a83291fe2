"""The pages, as headless Chromium shows them, and the figures' files."""

import json
import re
import shutil
import subprocess
import sys
from itertools import combinations
from xml.etree import ElementTree

import matplotlib
import pytest
from matplotlib.figure import Figure

import orbitalc
from orbitalc.report.page import write_search_page, write_study_page
from orbitalc.report.plot_candidates import widths
from orbitalc.text import printable
from tests.support import Net
from tests.test_report_support import search_result, study_result

HOSTILE = "../\"'</svg><script>document.title=1</script><img src=x>{{7*7}}\n\ud800 脳 $x^$<b>"
RESULTS = {
    "search": lambda: search_result(HOSTILE, target="cpu"),
    "study": lambda: study_result(HOSTILE, 12, ("eegnet", "shallow")),
    "nothing feasible": lambda: search_result(bounded=False, max_parameters=500),
    "untested": lambda: without_test_trials(search_result()),
    "one subject": lambda: study_result(subjects=1, reductions=[0.125], recoveries=["none"]),
}
PAGES = ["compile", *RESULTS]


def without_test_trials(result):
    candidates = [one | {"test": None} for one in result["candidates"]]
    return result | {"test_split": None, "sweeps": [], "transitions": [], "candidates": candidates}


def write(folder, result):
    folder.mkdir(exist_ok=True)
    (write_search_page if result["kind"] == "search" else write_study_page)(folder, result)


def save_model(path, depth):
    net = Net(2, 40)
    x = net.conv("x", 4, 2, 3, name=HOSTILE.replace("\ud800", ""))
    for _ in range(depth):
        x = net.conv(net.add("Relu", x), 4, 4, 3)
    net.dense(net.add("Relu", x), 4 * (38 - 2 * depth), 2)
    net.save(path)
    return path


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Each page's folder and result."""
    root = tmp_path_factory.mktemp("reports")
    model = save_model(root / "<b>&'model.onnx", depth=12)
    artifact = orbitalc.compile(model, target="onnx", prune=0.5, output=root / "compile")
    pages = {name: (root / name, make()) for name, make in RESULTS.items()}
    for folder, result in pages.values():
        write(folder, result)
    report = json.loads((artifact.path / "report.json").read_text())
    return pages | {"compile": (artifact.path, report)}


@pytest.fixture(scope="module")
def tab():
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser.new_page(offline=True)
        browser.close()


@pytest.fixture
def show(tab, written):
    def open_page(name, width=1000, scheme="light", media="screen"):
        folder, result = written[name]
        tab.set_viewport_size({"width": width, "height": 800})
        tab.emulate_media(color_scheme=scheme, media=media)
        tab.goto((folder / "report.html").as_uri())
        return result

    return open_page


def each(tab, selector, expression):
    return tab.eval_on_selector_all(selector, f"all => all.map(one => {expression})")


def rows(tab, selector):
    cells = each(tab, selector, "[...one.cells].map(cell => cell.textContent)")
    return [[" ".join(cell.split()) for cell in row] for row in cells]


def percent(estimate):
    if not estimate:
        return ""
    return f"{estimate['value']:.1%} {100 * estimate['low']:.1f} to {100 * estimate['high']:.1f}"


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_one_file_that_fits_a_phone(tab, show, name):
    events = []
    listeners = {"request": lambda one: events.append(one.url)}
    listeners["console"] = lambda one: events.append(one.text)  # such as a blocked request
    for event, listener in listeners.items():
        tab.on(event, listener)
    show(name, width=320)
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert events == [tab.url]
    assert not each(tab, "script, img, b, link, [src], [href]:not([href^='#'])", "one.outerHTML")

    each(tab, "details", "one.open = true")
    assert tab.evaluate("document.documentElement.scrollWidth") == 320
    assert not any(each(tab, ".card, .layers td", "one.scrollWidth > one.clientWidth"))
    assert all(
        size > 100 for size in each(tab, "svg", "Math.min(one.clientWidth, one.clientHeight)")
    )

    ids = each(tab, "[id]", "one.id")
    assert len(ids) == len(set(ids))
    links = "one.getAttribute('href') ?? one.getAttribute('clip-path')"
    targets = re.findall(r"#([\w-]+)", " ".join(each(tab, "[href], [clip-path]", links)))
    assert set(targets) <= set(ids)


@pytest.mark.parametrize("name", RESULTS)
def test_labels_stay_inside_their_figure_and_apart(tab, show, name):
    show(name)
    boxes = "[one, ...one.querySelectorAll('text')].map(x => x.getBoundingClientRect().toJSON())"
    figures = each(tab, "svg", boxes)
    assert len(figures) >= 4
    for frame, *labels in figures:
        assert len(labels) > 4
        assert all(shared(frame, one) > 0.9 * shared(one, one) for one in labels)
        assert all(shared(one, other) < 8 for one, other in combinations(labels, 2))


def shared(one, other):
    width = min(one["right"], other["right"]) - max(one["left"], other["left"])
    height = min(one["bottom"], other["bottom"]) - max(one["top"], other["top"])
    return max(width, 0) * max(height, 0)


@pytest.mark.parametrize(("width", "media"), [(1000, "screen"), (680, "print")])
def test_tables_need_no_scrolling_on_a_desk_or_on_paper(tab, show, width, media):
    show("search", width, media=media)
    assert not any(each(tab, ".scroll", "one.scrollWidth > one.clientWidth"))


def test_figures_follow_the_colour_scheme_but_print_dark_on_light(tab, show):
    def ink(scheme, media):
        show("search", scheme=scheme, media=media)
        (text,) = each(tab, "body", "getComputedStyle(one).color")
        assert text in each(tab, "svg text", "getComputedStyle(one).fill")
        return text

    assert ink("dark", "screen") != ink("light", "screen") == ink("dark", "print")


def test_a_search_shows_its_results(tab, show):
    result = show("search")
    assert tab.title() == f"Operating points of {printable(HOSTILE)}"
    assert each(tab, "main > :first-child p", "one.textContent") == result["verdict"]
    assert each(tab, ".notes li", "one.textContent") == list(map(printable, result["notes"]))
    assert [
        [row[0].split()[0], *row[1:]] for row in rows(tab, ".candidates tbody tr:first-child")
    ] == [
        [one["name"], f"{one['parameters']:,}", f"{one['macs']:,}", f"{one['latency_us']:.1f}"]
        + [percent(one["screen"][key]) for key in ("clean", "robust")]
        + [percent(one["test"] and one["test"][key]) for key in ("clean", "robust", "certified")]
        for one in result["candidates"]
    ]
    assert [
        [cell.split()[0] for cell in row[:4]] for row in rows(tab, ".transitions tbody tr")
    ] == [
        [one["candidate"], *(f"{one[key]:,}" for key in ("rescued", "lost", "kept"))]
        for one in result["transitions"]
    ]
    assert rows(tab, ".sweeps tbody tr") == [
        [sweep["candidate"], f"{x['eps']:g}", f"{x['certified']:.1%}", f"{x['robust']:.1%}"]
        for sweep in result["sweeps"]
        for x in sweep["points"]
    ]
    assert set(each(tab, ".card strong", "one.textContent")) == {"Full", *result["points"].values()}
    facts = dict(rows(tab, "#repeat tr"))
    assert facts.keys() >= result["settings"].keys() | result["versions"].keys()
    assert (facts["reductions"], facts["torch"]) == ("0.125, 0.25, 0.375, 0.5, 0.625", "4.5.6")


def test_a_study_shows_its_results_beside_the_published(tab, show):
    result = show("study")
    assert each(tab, "main > :first-child p", "one.textContent") == result["verdict"]
    assert printable(result["failures"][0]["error"]) in tab.inner_text(".failures")
    assert "simulated data" in tab.inner_text("header")
    for number, cohort in enumerate(result["cohorts"], 1):
        listed = rows(tab, f"#cohort-{number} .comparisons tbody tr")
        assert sorted([*row[:4], row[5]] for row in listed) == sorted(
            [
                *(one[key] for key in ("candidate", "baseline", "metric")),
                f"{100 * one['difference']['value']:+.2f}",
                f"{one['p']:.2g}",
            ]
            for one in cohort["comparisons"]
        )
        assert rows(tab, f"#cohort-{number} .published tbody tr") == [
            ["Full", "robust", "21.27%", percent(cohort["published"][0]["measured"])],
            ["S90-raw", "robust", "21.27%", "not run"],
        ]
        outcomes = each(tab, f"#cohort-{number} .findings .tag", "one.textContent")
        assert outcomes == [one["outcome"] for one in cohort["findings"]]


def test_a_compile_shows_the_cost_of_each_layer(tab, show):
    report = show("compile")
    layers = report["layers"]
    for stage, when in (("source", "before"), ("rewritten", "after")):
        totals = {
            key: sum(one[f"{key}_{when}"] for one in layers) for key in ("parameters", "macs")
        }
        assert totals == report["stages"][stage]
    assert rows(tab, "details .layers tbody tr") == [
        [f"{printable(one['name'])} {one['operator']}"]
        + [f"{one[f'{key}_before']:,} {one[f'{key}_after']:,}" for key in ("macs", "parameters")]
        for one in layers
    ]
    before, after = each(tab, ".bar i", "one.getBoundingClientRect().width")[:2]
    assert after / before == pytest.approx(layers[0]["macs_after"] / layers[0]["macs_before"], 0.02)


@pytest.mark.parametrize("name", RESULTS)
def test_chance_stands_beside_every_accuracy(tab, show, name):
    show(name)
    parts = each(
        tab, ".card, .candidates, .published, [id^=width] svg, [id^=eps] svg", "one.textContent"
    )
    assert parts and all("chance" in text for text in parts)


def test_a_page_has_only_the_parts_that_its_result_has(tab, show):
    show("untested")
    sections = ["pareto", "width", "layers", "candidates", "repeat"]
    assert each(tab, "section", "one.id") == sections
    assert "58 validation trials" in tab.inner_text(".legend")
    show("nothing feasible")
    sections[2] = "eps"
    assert each(tab, "section", "one.id") == sections
    assert "no certificate" in tab.inner_text("#eps")
    assert "certified" not in tab.text_content("#eps svg")


@pytest.mark.parametrize(("tested", "split"), [(False, "screen"), (True, "test")])
def test_a_line_of_widths_has_its_own_recovery_and_split(written, tested, split):
    cohort, axes = written["study"][1]["cohorts"][0], Figure().add_subplot()
    widths(axes, cohort, "robust", tested)
    lines = {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
    assert lines["TRADES"] == [
        [100 * one["reduction"], 100 * one[split]["robust"]["value"]]
        for one in cohort["candidates"]
        if one["name"].endswith("TRADES")
    ]
    chance = cohort[f"{split}_split"]["chance"]
    assert lines[f"chance {chance:.1%}"][0][1] == 100 * chance > axes.get_ylim()[0]


def test_figures_are_saved_with_their_text_as_text(written):
    folder, _ = written["study"]
    saved = {path.relative_to(folder).as_posix() for path in folder.rglob("*.svg")}
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert saved == set(re.findall(r"figures/[\w-]+\.svg", page))
    for name in saved:
        assert "simulated" in ElementTree.parse(folder / name).getroot().itertext()
    subjects = ElementTree.parse(folder / "figures/2-controls-subjects.svg").getroot()
    assert sum(text.endswith("脳 $x^$<b>") for text in subjects.itertext()) == 12


def test_files_are_the_same_whatever_the_run_and_the_matplotlibrc(written, tmp_path):
    folder, result = written["nothing feasible"]
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        write(tmp_path, result)
    for path in (folder / "report.html", *folder.rglob("*.svg")):
        assert path.read_bytes() == (tmp_path / path.relative_to(folder)).read_bytes()


def test_a_compile_does_not_import_matplotlib(tmp_path):
    code = (
        "import sys, orbitalc; orbitalc.compile(sys.argv[1], target='onnx', output=sys.argv[2]); "
        "assert 'matplotlib' not in sys.modules"
    )
    model = save_model(tmp_path / "model.onnx", depth=0)
    subprocess.run([sys.executable, "-c", code, model, tmp_path / "out"], check=True)

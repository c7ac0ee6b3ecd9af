"""`sgg-d2 report`: its figures, its odd runs, its escaping, and its page in a real browser."""

import html
import json
import os
import re
import shutil
import socket
from collections import Counter
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, read_json, write_json
from markdown_it import MarkdownIt

from sgg_d2.analysis.naming import labels_for
from sgg_d2.cli import main
from sgg_d2.data import register_folder
from sgg_d2.report.judging import judge
from sgg_d2.report.runs import read_curves, read_run
from sgg_d2.report.splits import SplitFinder

ODD = ["<script>", "</script>", "=1+1", 'a"b', "a|b", "50%_\\"]
MARKUP = "<img src=x onerror=\"document.title='ran'\">"


def report(folder, *arguments, status=0):
    """Return the page, the LaTeX and the Markdown."""
    page = folder / "out/report.html"
    assert main(["report", *map(str, arguments), "--output", str(page), "--overwrite"]) == status
    return [page.with_suffix(end).read_text("utf-8") for end in (".html", ".tex", ".md")]


def text_of(page):
    page = re.sub(r"(?s)<(style|script)>.*?</\1>|<[^>]*>", " ", page)
    return " ".join(html.unescape(page).split())


def copy_run(run, to, *, without=("model",), **datasets):
    """Copy a run, by default without the model, whose graphs take most of a report's time."""
    shutil.copytree(run, to, ignore=shutil.ignore_patterns("*.pth", "events.*", *without))
    config = yaml.safe_load((to / "config.yaml").read_text())
    config["DATASETS"] |= datasets
    (to / "config.yaml").write_text(yaml.safe_dump(config))
    return to


def edit_result(run, scores=(), **protocol):
    result = read_json(run / "test_metrics.json") | dict(scores)
    write_json(run / "test_metrics.json", result | {"protocol": result["protocol"] | protocol})


@pytest.fixture(scope="module")
def odd_run(data, train, tmp_path_factory):
    """A run in which every class, predicate, file and folder has a name that looks like markup."""
    root = tmp_path_factory.mktemp("odd")
    folder = shutil.copytree(data, root / "data <b>&50%_")
    for split in ("train", "val", "test"):
        content = read_json(folder / f"{split}.json")
        for record, name in zip(content["categories"], [*ODD[:2], *ODD[4:]], strict=True):
            record["name"] = name
        for record, name in zip(content["rel_categories"], [MARKUP, *ODD[1:5]], strict=True):
            record["name"] = name
        for index, image in enumerate(content["images"]):
            old = folder / "images" / image["file_name"]
            image["file_name"] = f"{[MARKUP, ODD[0], *ODD[2:5]][index % 5]}{old.name}"
            old.rename(old.with_name(image["file_name"]))
        write_json(folder / f"{split}.json", content)
    assert train(root / MARKUP, "--task=predcls", "TEST.EVAL_PERIOD", "3", data=folder) == 0
    return root / MARKUP


def test_a_report_holds_everything_and_no_path(predcls_run, sgdet_run, data, tmp_path):
    page, latex, markdown = report(tmp_path, predcls_run, sgdet_run)
    text = text_of(page)
    for run in (predcls_run, sgdet_run):
        score = f"{read_json(run / 'test_metrics.json')['R@50']:.1f}"
        assert all(score in each for each in (text, latex, markdown))
    for fact in ("Split test", "Images 7", "IoU at least 0.5", "Relation NMS none", "Averaging"):
        assert fact in text
    assert "do not all compare" in text and "what is marked: Task." in text
    assert "Not comparable" in latex and "Not comparable" in markdown
    assert "Total loss" in text and "Loss of the detector" in text
    assert text.count("Counted over all 7 test images") == 2
    assert page.count("data:image/jpeg") == 7 and page.count('class="card graph"') == 14
    assert str(data.parent) not in page + latex + markdown and str(ROOT) not in page
    assert all(url.startswith(("#", "data:")) for url in re.findall('(?:src|href)="(.*?)"', page))


@pytest.mark.parametrize("fixture", ["predcls_run", "sgdet_run"])
def test_verdicts_agree_with_the_recorded_recall(fixture, request):
    run = read_run(request.getfixturevalue(fixture), "run")
    judgement = judge(run, SplitFinder().find(run, "test"), 100)
    recalls = [comparison.recall for comparison in judgement.comparisons.values()]
    assert sum(recalls) / len(recalls) == pytest.approx(run.results["test"].scores["R@100"])
    own, *others = judgement.curve
    assert own["mR@50"] == pytest.approx(run.results["test"].scores["mR@50"])
    assert (own["balance"], len(others)) == (judgement.balance, 12)


def test_confusions_are_those_of_the_models_predictions(predcls_run, data, tmp_path):
    lines = tmp_path / "graphs.jsonl"
    flags = [f"--model={predcls_run / 'model'}", f"--boxes={data / 'test.json'}"]
    assert main(["predict", str(data / "images"), f"--output={lines}", *flags]) == 0
    graphs = {each["image_id"]: each for each in map(json.loads, lines.read_text().splitlines())}
    run = read_run(predcls_run, "run")
    split, expected = SplitFinder().find(run, "test"), Counter()
    for image in split.related:
        rows = graphs[image.image_id]["relations"]
        said = {(row["subject"], row["object"]): row["predicate"] for row in rows}
        for subject, object_, predicate in image.relations.tolist():
            expected[
                split.annotations.vocabulary.predicates[predicate], said[subject, object_]
            ] += 1
    found = {(c.true, c.predicted): c.count for c in judge(run, split, 100).confusions}
    assert found and found == {pair: n for pair, n in expected.items() if pair[0] != pair[1]}


def test_the_sample_and_the_gallery_are_capped(predcls_run, tmp_path):
    page, *_ = report(tmp_path, predcls_run, "--max-images=4", "--gallery=2", "--split=test")
    assert "a sample of 4 of the 7 test images" in text_of(page)
    assert page.count("data:image/jpeg") == 2


def test_only_results_of_one_protocol_and_dataset_share_a_table(predcls_run, data, tmp_path):
    other = shutil.copytree(data, tmp_path / "elsewhere" / data.name)
    content = read_json(other / "test.json")
    content["annotations"][0]["bbox"][0] += 1
    write_json(other / "test.json", content)
    renamed = shutil.copytree(data, tmp_path / "renamed")
    runs = [
        copy_run(predcls_run, tmp_path / name, FOLDER=str(folder))
        for name, folder in {"low": data, "high": renamed, "nms": data, "edited": other}.items()
    ]
    for run, score in zip(runs, (10, 20, 30, 40), strict=True):
        edit_result(run, {"R@20": score})
    edit_result(runs[1], head_predicates=["inside"])
    edit_result(runs[2], relation_nms="standard")
    page, latex, markdown = report(tmp_path, *runs)
    assert "what is marked: Relation NMS, Data." in text_of(page)
    assert "HR and TR do not compare" in text_of(page)
    assert latex.count(r"\toprule") == latex.count(r"\bottomrule") == 3
    assert re.findall(r"\\textbf\{(.*?)\}", latex) == ["20.0"]
    assert re.findall(r"\*\*(.*?)\*\*", markdown) == ["20.0"]


def test_a_moved_dataset_is_named_and_can_be_given(predcls_run, data, tmp_path, capsys):
    run = copy_run(predcls_run, tmp_path / "run", without=(), FOLDER=str(tmp_path / "gone/shapes"))
    page, *_ = report(tmp_path, run)
    assert "its dataset, shapes, has moved" in text_of(page) and "R@100" in page
    assert "gone" not in page and "gone/shapes" in capsys.readouterr().err
    assert "Counted over all 7" in text_of(report(tmp_path, run, "--data", data)[0])

    wrong = shutil.copytree(data, tmp_path / "wrong")
    shutil.copy(wrong / "val.json", wrong / "test.json")
    assert main(["report", str(run), f"--data={wrong}", f"--output={tmp_path}/new.html"]) == 2
    assert "has 3 images, but the run was scored on 7" in capsys.readouterr().err


def test_a_relative_dataset_is_found_above_the_run(predcls_run, data, tmp_path):
    (tmp_path / "shapes").symlink_to(data)
    run = read_run(copy_run(predcls_run, tmp_path / "runs/a", FOLDER="shapes"), "a")
    assert len(SplitFinder().find(run, "test").related) == 7


def test_a_registered_dataset_is_found_and_shows_no_path(predcls_run, data, tmp_path):
    names = register_folder(data, "reported")
    run = copy_run(predcls_run, tmp_path / "run", without=(), FOLDER="", TEST=[names["test"]])
    config = (run / "config.yaml").read_text()
    (run / "config.yaml").write_text(config.replace("WEIGHTS: ''", f"WEIGHTS: {data}/own.pth"))
    page, latex, _ = report(tmp_path, run, predcls_run, "--gallery=2")
    assert page.count("Counted over all") == 2 and latex.count(r"\toprule") == 1
    assert "…/own.pth" in page and str(data.parent) not in page


def test_the_page_says_what_each_run_lacks(predcls_run, train, tmp_path):
    results = ("test_metrics.json", "val_metrics.json")
    runs = [
        copy_run(predcls_run, tmp_path / "val", without=results[:1]),
        copy_run(predcls_run, tmp_path / "unscored", without=results, VAL=[], TEST=[]),
        copy_run(predcls_run, tmp_path / "killed", without=("model", *results)),
        copy_run(predcls_run, tmp_path / "resumed"),
        copy_run(predcls_run, tmp_path / "unlogged", without=("model", "metrics.json")),
        tmp_path / "detector",
    ]
    for run in runs[2:4]:
        (run / "metrics.json").write_text('{"iteration": 19, "total_loss": 1}\n{"iterat')
    assert train(runs[-1], "MODEL.RELATION_ON", "False") == 0
    page, latex, _ = report(tmp_path, *runs)
    for words in (
        "so its val results stand for it",
        "Counted over all 3 val images",
        "neither a val nor a test split",
        "step 20 of 30. No results yet",
        "step 20 of 30. Its results are from before it was resumed",
        "it has no model folder",
        "No curves",
        "A detector alone",
    ):
        assert words in text_of(page)
    assert r"head\_AP50" in latex
    assert report(tmp_path, runs[2])[2] == "No run has results.\n"


def test_a_damaged_model_or_photo_stops_nothing_else(predcls_run, data, tmp_path, capsys):
    folder = shutil.copytree(data, tmp_path / "data")
    (folder / "images/test_0002.png").write_text("not a photo")
    whole, damaged = (
        copy_run(predcls_run, tmp_path / name, without=(), FOLDER=str(folder)) for name in "ab"
    )
    (damaged / "model/model.safetensors").write_text("not weights")
    page, *_ = report(tmp_path, whole, damaged, status=1)
    assert "1 unreadable photo" in page and "could not be run" in page
    assert page.count("data:image/jpeg") == 6 and str(tmp_path) not in page
    errors = capsys.readouterr().err
    assert "test_0002.png" in errors and "model.safetensors" in errors


def test_a_resumed_run_replaces_the_steps_that_it_took_again(tmp_path):
    rows = [(19, 3.0), (39, 2.0), (59, 1.5), (39, 2.5), (59, float("nan")), (79, 1.0)]
    lines = [json.dumps({"iteration": step, "loss": loss}) for step, loss in rows]
    (tmp_path / "metrics.json").write_text("\n".join([*lines, "[]", '{"iteration": 9']))
    assert read_curves(tmp_path / "metrics.json") == {"loss": [(20, 3.0), (40, 2.5), (80, 1.0)]}


def test_namesakes_get_only_the_folders_that_tell_them_apart():
    paths = ["/home/me/a/runs/hp", "/home/me/b/runs/hp", "/home/me/b/runs/penet/model", "/hp"]
    assert labels_for([*map(Path, paths[:3])]) == ["a/hp", "b/hp", "penet"]
    assert labels_for([Path(paths[0]), Path(paths[3])]) == ["runs/hp", "hp"]
    assert labels_for([Path("hp"), Path("hp")]) == ["hp (1)", "hp (2)"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("nowhere", "nowhere: there is no such folder"),
        ("run/data.json", "this is a file"),
        (".", "has no config.yaml"),
        ("run/model", "a model bundle"),
        ("other", "other/config.yaml: not a run's config"),
        ("broken", "test_metrics.json: not valid JSON"),
        ("run --labels a b", "2 label(s) for 1"),
        ("run --data nowhere", "nowhere: not a dataset folder"),
        ("run --output page.pdf", "End it in .html"),
        ("nowhere --output notes.html", "notes.md already exists"),
    ],
)
def test_bad_input_is_refused(arguments, words, predcls_run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("run").symlink_to(predcls_run)
    (copy_run(predcls_run, tmp_path / "broken") / "test_metrics.json").write_text("{")
    Path("other").mkdir()
    Path("other/config.yaml").write_text("model: resnet")
    Path("notes.md").write_text("mine")
    assert main(["report", "--output=page.html", *arguments.split()]) == 2
    assert words in capsys.readouterr().err
    assert not list(tmp_path.glob("*.html")) and Path("notes.md").read_text() == "mine"


def test_odd_names_stay_text(odd_run, tmp_path):
    labels = [*ODD, "[1]--*x* `y`\n&amp;"]
    runs = [copy_run(odd_run, tmp_path / str(index)) for index in range(len(labels))]
    page, latex, markdown = report(tmp_path, *runs, "--labels", *labels)
    labels = [" ".join(label.split()) for label in labels]
    assert all(name in text_of(page) for name in [*labels, MARKUP, "data <b>&50%_"])
    assert "Val R@100" in page
    assert page.count("<script") == page.count("</script") == 1

    assert [row.split(" & ")[0].strip() for row in latex.splitlines() if " & " in row][1:] == [
        r"\ensuremath{<}script\ensuremath{>}",
        r"\ensuremath{<}/script\ensuremath{>}",
        "=1+1",
        r"a\texttt{\char34}b",
        r"a\textbar{}b",
        r"50\%\_\textbackslash{}",
        r"{[}1]-{}-{*}x{*} \textasciigrave{}y\textasciigrave{} \&amp;",
    ]
    assert r"data \ensuremath{<}b\ensuremath{>}\&50\%\_" in latex

    rendered = MarkdownIt().enable("table").render(markdown)
    cells = re.findall(r"<tr>\n<td[^>]*>([^<]*)</td>", rendered)
    assert [html.unescape(cell) for cell in cells] == labels and "<b>" not in rendered


# With these off, whatever else Firefox asks for ends at a proxy that takes no connection.
QUIET = {
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.allow_bypass": False,
    "network.proxy.failover_direct": False,
    "network.trr.mode": 5,
}


@pytest.fixture
def browser(monkeypatch):
    prefix = ROOT / ".conda/browser"
    places = os.pathsep.join([str(prefix / "bin"), os.environ.get("PATH", "")])
    firefox, geckodriver = (shutil.which(name, path=places) for name in ("firefox", "geckodriver"))
    if not (firefox and geckodriver):
        pytest.skip("needs firefox and geckodriver, which `make browser` installs")
    webdriver = pytest.importorskip("selenium.webdriver", reason="`make browser` installs selenium")
    monkeypatch.setenv("SE_OFFLINE", "true")
    monkeypatch.setenv("SE_AVOID_STATS", "true")
    libraries = {"LD_LIBRARY_PATH": str(prefix / "lib")} if prefix in Path(firefox).parents else {}
    service = webdriver.FirefoxService(geckodriver, env=os.environ | libraries)
    with socket.socket() as dead_end:
        dead_end.bind(("127.0.0.1", 0))
        proxy = {"type": 1, "socks": "127.0.0.1", "socks_port": dead_end.getsockname()[1]}
        options = webdriver.FirefoxOptions()
        options.binary_location, options.enable_bidi = firefox, True
        options.add_argument("--headless")
        options.preferences.update(QUIET | {f"network.proxy.{k}": v for k, v in proxy.items()})
        with webdriver.Firefox(options, service) as driver:
            yield driver


WATCH = """() => {
  window.problems = [];
  addEventListener("error", (event) => problems.push(event.message ?? "a load failed"), true);
  addEventListener("securitypolicyviolation", (event) => problems.push(event.blockedURI));
  console.error = console.warn = (message) => problems.push(message);
}"""
# Each relation that can be seen, as its run, predicate and outcome.
VISIBLE = """
return [...document.querySelectorAll(".graph li")].filter((row) => row.checkVisibility()).map(
  (row) => [
    row.closest(".graph").querySelector(".run").textContent,
    row.querySelector("b").textContent,
    row.className,
  ]
)"""
OPTION = """
const [name, text] = arguments;
return [...document.forms.filters.elements[name]].find((option) => option.text === text)"""
ARROWS = """
return [...document.querySelectorAll(".graph path")].filter((p) => p.checkVisibility()).length"""


def test_the_page_in_a_browser(browser, predcls_run, odd_run, tmp_path):
    report(tmp_path, predcls_run, odd_run)
    browser.script.pin(WATCH)
    browser.get((tmp_path / "out/report.html").as_uri())
    everything = browser.execute_script(VISIBLE)
    assert {"hit", "wrong"} <= {outcome for _, _, outcome in everything}

    def chosen(**texts):
        for name in ("predicate", "outcome", "run"):
            browser.execute_script(OPTION, name, texts.get(name, "all")).click()
        rows = browser.execute_script(VISIBLE)
        assert browser.execute_script(ARROWS) == len(rows)
        return rows

    assert chosen(outcome="hit") == [row for row in everything if row[2] == "hit"]
    assert chosen(outcome="miss") == [row for row in everything if row[2] != "hit"]
    assert chosen(run=MARKUP) == [row for row in everything if row[0] == MARKUP] != []
    assert chosen(predicate="</script>") == [r for r in everything if r[1] == "</script>"] != []
    hits = [row for row in everything if row == ["predcls", "on", "hit"]]
    assert chosen(predicate="on", outcome="hit", run="predcls") == hits != []
    assert chosen(predicate="on", run=MARKUP) == []
    assert "No photo matches" in browser.find_element("name", "count").text

    link = browser.find_element("css selector", ".confusions a")
    link.click()
    assert {tuple(row) for row in browser.execute_script(VISIBLE)} == {
        ("predcls", link.text, "wrong")
    }

    assert browser.title == f"Scene graph report: predcls, {MARKUP}"
    assert browser.execute_script("return document.scripts.length") == 1
    assert browser.execute_script("return [...document.images].every((i) => i.naturalWidth)")
    assert browser.execute_script("return window.problems") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []

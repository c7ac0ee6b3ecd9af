"""`sgg-d2 plot`."""

import subprocess
import sys

import numpy as np
import pytest
from helpers import annotation_file, write_json
from matplotlib.colors import to_hex
from matplotlib.text import Text

from sgg_d2.analysis import charts
from sgg_d2.cli import main

COUNTS = {"on": 90, "has": 9, "eating": 1}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def folder(tmp_path):
    """Write one result file into a folder, and return that as a chart's input."""

    def write(name, content, file="test_metrics.json"):
        (tmp_path / name).mkdir(parents=True, exist_ok=True)
        return name, write_json(tmp_path / name / file, content).parent

    return write


def metrics(recalls=None, **changes):
    protocol = {"task": "predcls", "head_predicates": ["on"], "training_counts": COUNTS}
    recalls = recalls or {"eating": 10, "on": 80, "has": 40}
    return {"per_predicate_R@100": recalls, "protocol": protocol | changes}


def gradients(predicates=tuple(COUNTS), **levels):
    levels = {name: {"ratio": r, "probability": p} for name, (r, p) in levels.items()}
    return {"predicates": predicates, "head_predicates": ["on"], "levels": levels}


def tuning(*rows, levels=("fip", "iip"), chosen=(0.2, 0.1)):
    grid = [{"alphas": a, "R@100": r, "mR@100": m, "MR@100": (r + m) / 2} for a, r, m in rows]
    return {"metric": "MR@100", "levels": levels, "chosen": chosen, "grid": grid}


def names(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


def heights(ax):
    return [[bar.get_height() for bar in bars] for bars in ax.containers]


def shading(ax):
    spans = [patch for patch in ax.patches if patch.get_label() in ("head", "tail")]
    return [(span.get_label(), span.get_width()) for span in spans]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_recall_groups_the_runs_by_training_frequency(folder):
    other = metrics({"has": 50, "eating": 30, "on": 70})

    figure = charts.recall_chart([folder("a", metrics()), folder("b", other)])

    (ax,) = figure.axes
    assert names(ax) == ["on", "has", "eating"]
    assert heights(ax) == [[80, 40, 10], [70, 50, 30]]
    assert [bars[0].get_center()[0] for bars in ax.containers] == pytest.approx([0.8, 1.2])
    assert shading(ax) == [("head", 1), ("tail", 2)]
    assert legend(figure) == ["a", "b", "head", "tail"]


def test_without_counts_the_order_is_the_files_and_the_axis_says_so(folder):
    old = folder("old", metrics(training_counts=None))

    (ax,) = charts.recall_chart([old]).axes

    assert names(ax) == ["eating", "on", "has"]
    assert "file's order" in ax.get_xlabel()
    assert shading(ax) == [("tail", 1), ("head", 1), ("tail", 1)]
    assert names(charts.recall_chart([old, folder("new", metrics())]).axes[0]) == list(COUNTS)


def test_nothing_is_shaded_if_the_head_is_unknown(folder):
    run = folder("a", metrics(training_counts=None, head_predicates=None))
    assert shading(charts.recall_chart([run]).axes[0]) == []


def test_only_evaluated_predicates_are_shown_and_unseen_ones_come_last(folder):
    (ax,) = charts.recall_chart([folder("a", metrics({"novel": 5, "has": 40}))]).axes
    assert names(ax) == ["has", "novel"]


def test_gain_is_the_second_minus_the_first(folder):
    inputs = [folder("a", metrics()), folder("b", metrics({"has": 55, "eating": 30, "on": 70}))]

    (ax,) = charts.gain_chart(inputs, top=2).axes

    assert heights(ax) == [[-10, 15]]
    assert [to_hex(bar.get_facecolor()) for bar in ax.containers[0]] == [charts.LOSS, charts.GAIN]
    assert ax.get_title() == "b minus a"
    assert "commonest 2 of 3" in ax.get_xlabel()


def test_gain_shows_45_predicates_by_default(folder):
    many = {f"p{index}": 60 - index for index in range(60)}
    run = folder("a", metrics(many, training_counts=many))
    assert names(charts.gain_chart([run, run]).axes[0]) == list(many)[:45]


def test_counts_come_from_a_dataset_without_photos_or_from_a_result(folder):
    content = annotation_file()
    content["rel_annotations"].append({"subject_id": 11, "object_id": 12, "predicate_id": 10})
    content["annotations"][0]["category_id"] = 7
    dataset = folder("data", content, "train.json")
    cifar = folder("cifar", {"protocol": {"training_counts": {"cat": 5, "ship": 500}}})

    (predicates,) = charts.counts_chart([dataset]).axes
    objects, classes = charts.counts_chart([dataset, cifar], of="objects").axes

    assert (names(predicates), heights(predicates)) == (["wearing", "riding"], [[2, 1]])
    assert shading(predicates) == [("head", 1), ("tail", 1)]
    assert (names(objects), heights(objects)) == (["horse", "hat", "man"], [[2, 1, 0]])
    assert (names(classes), heights(classes)) == (["ship", "cat"], [[500, 5]])


def test_too_many_classes_to_name_are_numbered(folder):
    run = folder("a", metrics(training_counts={f"p{index}": index for index in range(201)}))
    (ax,) = charts.counts_chart([run]).axes
    assert "p200" not in names(ax) and heights(ax)[0][:2] == [200, 199]


def test_gradients_have_a_series_per_level_aligned_by_name(folder):
    hp = gradients(bp=([2, 0.5, 0], [0.9, 0.5, 0.1]), iip=([None, 1, 3], [None, 0.6, 0.4]))
    plain = gradients(["has", "on", "eating"], bp=([5, 4, 6], [0.2, 0.1, 0.3]))
    inputs = [folder("hp", hp, "gradients.json"), folder("plain", plain, "gradients.json")]

    figure = charts.gradients_chart(inputs)

    ratios, probabilities = ([line.get_ydata() for line in ax.lines[:3]] for ax in figure.axes)
    np.testing.assert_equal(ratios, [[2, 0.5, np.nan], [np.nan, 1, 3], [4, 5, 6]])
    np.testing.assert_equal(probabilities, [[0.9, 0.5, 0.1], [np.nan, 0.6, 0.4], [0.1, 0.2, 0.3]])
    assert [ax.get_yscale() for ax in figure.axes] == ["log", "linear"]
    assert legend(figure) == ["hp: BP", "hp: IIP", "plain", "head", "tail"]


def test_ensemble_follows_the_first_alpha_with_the_others_at_zero(folder):
    hp = tuning(([0.2, 0], 40, 14), ([0.2, 0.1], 39, 17), ([0, 0], 44, 12))
    hp_i = tuning(([0], 45, 11), ([0.1], 43, 13), levels=["fip"], chosen=[0])

    figure = charts.ensemble_chart(
        [folder("a", hp, "tuning.json"), folder("b", hp_i, "tuning.json")]
    )

    recall, mean_recall, both = ([ln.get_xydata().tolist() for ln in a.lines] for a in figure.axes)
    assert recall == [[[0, 44], [0.2, 40]], [[0.2, 40]], [[0, 45], [0.1, 43]], [[0, 45]]]
    assert (mean_recall[0], both[0]) == ([[0, 12], [0.2, 14]], [[0, 28], [0.2, 27]])


@pytest.mark.parametrize("kind", ["recall", "gain", "counts", "gradients", "ensemble"])
def test_odd_names_are_literal(kind, folder):
    odd = {r"$\nonsense{$": 3, "50%_\\": 2, "_x": 1}
    folder("a", gradients(list(odd), bp=([1, 2, 3], [0.1, 0.2, 0.3])), "gradients.json")
    folder("a", tuning(([0, 0], 1, 2)), "tuning.json")
    _, path = folder("a", metrics(odd, training_counts=odd))
    labels = ["_first", r"$\second{$"]

    figure = getattr(charts, f"{kind}_chart")([(label, path) for label in labels])
    figure.draw_without_rendering()

    shown = " ".join(text.get_text() for text in figure.findobj(Text))
    assert all(name in shown for name in labels + ([] if kind == "ensemble" else list(odd)))


def test_a_long_legend_stays_inside_the_figure(folder):
    _, path = folder("a", metrics())
    figure = charts.recall_chart([(f"a run with a long name, {n}", path) for n in range(12)])
    figure.draw_without_rendering()
    extent = figure.legends[0].get_window_extent()
    assert figure.bbox.contains(*extent.min) and figure.bbox.contains(*extent.max)
    assert len({bars[0].get_facecolor() for bars in figure.axes[0].containers}) == 12


@pytest.mark.parametrize(("suffix", "start"), [("PNG", b"\x89PNG"), ("svg", b"<?"), ("pdf", b"%P")])
def test_an_output_is_replaced_only_with_overwrite(suffix, start, folder, tmp_path):
    folder("a", metrics())
    output = tmp_path / f"chart.{suffix}"
    output.write_text("mine")
    command = ["plot", "recall", "a/test_metrics.json", f"--output={output}"]

    assert main(command) == 2 and output.read_text() == "mine"
    assert main([*command, "--overwrite"]) == 0 and output.read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [("x/a x/b/test_metrics.json", ["a", "b"]), ("x/a y/a", ["x/a", "y/a"])],
)
def test_runs_are_named_after_their_folders(inputs, expected, folder, tmp_path):
    for name in ("x/a", "x/b", "y/a"):
        folder(name, metrics())
    assert main(["plot", "recall", *inputs.split(), "--output=new/chart.svg"]) == 0
    assert all(f"<!-- {name} -->" in (tmp_path / "new/chart.svg").read_text() for name in expected)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("recall a sgcls", "one task at a time"),
        ("gain a other", "only one of them has 'eating', 'has', 'under'"),
        ("gain a", "two inputs, not 1"),
        ("recall a --labels x y", "2 label(s) for 1 input(s)"),
        ("recall a --output chart.jpg", ".png, .svg, .pdf"),
        ("recall a --of objects", "--of does not apply"),
        ("recall absent", "no such file"),
        ("recall .", "no test_metrics.json"),
        ("recall bare", "no per_predicate_R@100"),
        ("recall nan", "not a usable test_metrics.json"),
        ("counts bare", "--train"),
        ("counts .", "neither a train.json nor"),
        ("counts a --of objects", "pass the dataset folder"),
        ("gradients a", "MODEL.RELATION.GRADIENT_STATISTICS True"),
        ("gradients bare", "one ratio and probability per predicate"),
        ("ensemble a", "sgg-d2 tune"),
        ("ensemble bare", "no row varies the first alpha alone"),
    ],
)
def test_bad_input_is_explained(command, message, folder, capsys, tmp_path):
    folder("a", metrics())
    folder("sgcls", metrics(task="sgcls"))
    folder("other", metrics({"on": 1, "under": 2}))
    folder("nan", metrics({"on": np.nan}))
    folder("bare", {"protocol": {"task": "predcls"}})
    folder("bare", gradients(bp=([1], [1])), "gradients.json")
    folder("bare", tuning(([0.2, 0.1], 1, 1)), "tuning.json")

    assert main(["plot", "--output=chart.png", *command.split()]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("chart.*"))


def test_plotting_needs_neither_torch_nor_detectron2_nor_pyplot(folder):
    folder("a", metrics())
    code = """
import sys
sys.modules.update(dict.fromkeys(["torch", "detectron2", "matplotlib.pyplot"]))
from sgg_d2.cli import main
sys.exit(main(["plot", "recall", "a", "--output=chart.png"]))
"""
    subprocess.run([sys.executable, "-c", code], check=True)

"""The papers' other tasks and analyses, through their commands."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from detectron2.data import MetadataCatalog
from helpers import ROOT, image_labels, read_json, read_lines
from torchvision import datasets

from sgg_d2.catalog import labels_of, statistics_of, vocabulary_of
from sgg_d2.checkpoint import load_bundle, read_checkpoint
from sgg_d2.cli import main, train_net
from sgg_d2.data.datasets import register_images
from sgg_d2.data.novel import register_novel_splits
from sgg_d2.demo.scenes import write_dataset
from sgg_d2.engine import loaders
from sgg_d2.engine.resolve import resolve
from sgg_d2.engine.trainer import SceneGraphTrainer
from sgg_d2.evaluation import Prediction
from sgg_d2.evaluation.detection import DetectionAP
from sgg_d2.experiments.image_sets import Images, load_images
from sgg_d2.experiments.resnet import cifar_resnet
from sgg_d2.experiments.spread import Spread
from sgg_d2.labels import TASKS, Vocabulary
from sgg_d2.settings import load_config

RELATION, HP = "MODEL.RELATION.", "MODEL.RELATION.CLASSIFIER.HP."
NPG = ["MODEL.RELATION.FREQUENCY_BIAS", "False", "DATASETS.NOVEL.WITHHOLD_EVERY", "2"]


@pytest.fixture
def detector(sgdet_run):
    return ["MODEL.WEIGHTS", str(sgdet_run / "detector/model_final.pth")]


def predict(model, data, output, *flags, split="test"):
    boxes = [f"--boxes={data / split}.json", f"--output={output}", "--precision=fp32", "--scores"]
    return main(["predict", str(data / "images"), f"--model={model}", *boxes, *flags])


def evaluate(predictions, data, split):
    files = [f"--annotations={data / split}.json", f"--predictions={predictions}"]
    result = predictions.with_suffix(".json")
    assert main(["evaluate", *files, "--task=predcls", f"--output={result}"]) == 0
    return read_json(result)


@pytest.fixture
def extra_relations(data, tmp_path):
    """Relate the first free pair of each training image by the rarest predicate."""
    cfg = resolve(load_config("demo/shapes", ["DATASETS.FOLDER", str(data)]), None)[0]
    statistics, lines = statistics_of(cfg.DATASETS.TRAIN), []
    rarest = list(statistics.predicates.by_name())[-1]
    for image in statistics.images:
        taken = {*map(tuple, image.relations[:, :2].tolist())}
        free = [
            (s, o) for s, o in np.ndindex((len(image.boxes),) * 2) if s != o and (s, o) not in taken
        ]
        lines += [
            {"image_id": image.image_id, "subject": s, "object": o, "predicate": rarest}
            for s, o in free[:1]
        ]
    (path := tmp_path / "extra.jsonl").write_text("".join(json.dumps(x) + "\n" for x in lines))
    return path


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("method", ["resampling", "cacao", "few_shot"])
def test_the_methods_on_the_data_work_with_hp(
    train, detector, extra_relations, data, tmp_path, method, task
):
    options, more = {
        "resampling": ("+resampling", []),
        "cacao": ("", ["DATASETS.EXTRA_RELATIONS", str(extra_relations)]),
        "few_shot": ("+hp_i", ["DATASETS.SHOTS", "2"]),
    }[method]
    assert train(tmp_path / "run", f"--task={task}", *detector, *more, options=f"+hp{options}") == 0
    assert predict(tmp_path / "run/model", data, tmp_path / "graphs.jsonl") == 0
    assert len(read_lines(tmp_path / "graphs.jsonl")) == 7


def test_the_methods_on_the_data_change_the_batches_and_only_few_shots_the_counts(
    data, tiny, extra_relations
):
    def observe(*overrides):
        settings = [*tiny, f"{RELATION}TASK", "predcls", "DATASETS.FOLDER", str(data), *overrides]
        cfg = resolve(load_config("demo/shapes", settings), None)[0]
        trainer = SceneGraphTrainer(cfg)
        batches = iter(loaders.build_train_loader(cfg, trainer.images, trainer.bare_model))
        seen = torch.cat([x["relations"][:, 2] for _ in range(100) for x in next(batches)])
        rarest = statistics_of(cfg.DATASETS.TRAIN).predicates.ranked[-1]
        return (seen == rarest).sum() / (
            seen > 0
        ).sum(), trainer.statistics.predicates.counts.tolist()

    share, counts = observe()
    bilevel = ["DATALOADER.SAMPLER_TRAIN", "BilevelSampler", "DATALOADER.BILEVEL.THRESHOLD", "0.5"]
    for overrides in (bilevel, ["DATASETS.EXTRA_RELATIONS", str(extra_relations)]):
        new_share, new_counts = observe(*overrides)
        assert new_share > 1.5 * share and new_counts == counts
    assert observe("DATASETS.SHOTS", "1")[1] == [min(count, 1) for count in counts]


@pytest.mark.parametrize(
    ("options", "overrides", "reason"),
    [
        ("+gcl+eql_v2", "", "GCL distils softmax"),
        ("+hp+gcl+rp", "", "fixed prompts would all be the same"),
        ("+hp+focal", f"{HP}LEVELS [fip,iip]", "without BP"),
        ("+hp+dtp", f"{HP}ON_PROTOTYPES True", "one prototype a predicate"),
        ("+hp", f"{RELATION}TDE True {RELATION}EMBEDDING.NAME causal", "no sum of shares"),
        ("+hfc", "DATASETS.SHOTS 10", "no tail for IIP"),
        ("+npg", " ".join(NPG), "nothing learned per predicate"),
        ("+hp+no_ensemble", " ".join(NPG), "nothing learned per predicate"),
        ("+hp+rp", " ".join(NPG), "no informative prompts to vote"),
        ("+hp+npg", " ".join(NPG[2:]), "no counts for the frequency bias"),
        ("+hp+npg+eql_v1", " ".join(NPG), "offset per predicate"),
        (
            "+hp+npg",
            " ".join([*NPG[:2], "DATASETS.NOVEL.WITHHOLD [on,behnd]"]),
            "Did you mean 'behind'",
        ),
        ("", "MODEL.ROI_BOX_HEAD.LONG_TAIL True", "leaves none for relations"),
        (
            "+gcl",
            "MODEL.ROI_BOX_HEAD.LONG_TAIL True MODEL.RELATION_ON False",
            "GCL acts on relations",
        ),
        ("+hp", f"{HP}LEVELS [bp,mgip]", "up to MGIP"),
        ("+reweighting", f"{RELATION}LOSS.REWEIGHTED.BETA 1", "must be between"),
        ("+gcl", f"{RELATION}GCL.GROUPS [4,0]", "positive sizes"),
        ("+hp_i", "", "LEVELS would have no effect on the linear classifier"),
        ("+hfc+bert", "", "LANGUAGE would have no effect on the hfc classifier"),
        ("+eql_v2", "MODEL.RELATION_ON False", "only with MODEL.ROI_BOX_HEAD.LONG_TAIL"),
        ("+hp+npg", " ".join([*NPG, "MODEL.RELATION_ON False"]), "NOVEL acts on relations"),
        ("+hp+npg", " ".join([*NPG[:3], "1"]), "withholds every predicate"),
        ("+gcl", "DATASETS.SHOTS 3", "GCL has no groups"),
        ("+gcll", "", "Did you mean 'gcl'"),
    ],
)
def test_a_combination_that_makes_no_sense_is_refused_with_the_reason(
    train, tmp_path, capsys, options, overrides, reason
):
    assert train(tmp_path, *overrides.split(), options=options) == 2
    assert reason in capsys.readouterr().err


def test_options_apply_from_left_to_right_and_name_the_output(tmp_path):
    (own := tmp_path / "a+b.yaml").write_text(f"_BASE_: {ROOT / 'configs/small/hp_motifs.yaml'}")
    cfg = load_config(f"{own}+reweighting+hp_i")
    assert (cfg.MODEL.RELATION.LOSS.NAME, cfg.MODEL.RELATION.CLASSIFIER.HP.ALPHAS) == (
        "reweighted",
        (0.1,),
    )
    assert cfg.OUTPUT_DIR == "output/small/hp_motifs+reweighting+hp_i"


def test_a_novel_split_takes_anothers_commonest_new_predicates_from_unseen_photos():
    def photo(number, relations):
        return image_labels([[0, 0, 9, 9]] * 3, [2, 0, 1], relations, image_id=number)

    register_images("seen", [photo(1, [[0, 1, 1]])], Vocabulary.of(["a", "b", "c"], ["on"]))
    theirs = Vocabulary.of(
        ["c", "a", "unknown"], ["on", "zig", "zag", "rare", "trained on", "lost"]
    )
    images = [
        photo(1, [[1, 2, 5]] * 9),  # a training photo
        photo(2, [[0, 1, 6]] * 9 + [[1, 2, 1]] * 9),  # an unknown object, and a base predicate
        photo(3, [[1, 2, 2], [2, 1, 3], [1, 2, 4]]),
        photo(4, [[1, 2, 2], [2, 1, 3]]),
    ]
    register_images("other", images, theirs)
    novel = ["DATASETS.NOVEL.SOURCE", "other", "DATASETS.NOVEL.COUNT", "2"]
    register_novel_splits(load_config("VG/npg", ["DATASETS.TRAIN", "[seen]", *novel]))

    assert vocabulary_of("novel") == Vocabulary.of(["a", "b", "c"], ["zag", "zig"])
    assert [image.image_id for image in labels_of("novel")] == [3, 4]
    assert labels_of("novel")[0].triplets.tolist() == [[2, 0, 2], [0, 2, 1]]
    assert MetadataCatalog.get("novel").split == "novel"


@pytest.mark.parametrize("options", ["+npg", "+unified+no_ensemble+gcl", "+npg+edtp", "+npg+dtp"])
def test_withheld_predicates_never_train_and_are_scored_by_their_names(
    train, detector, data, tmp_path, options
):
    run = tmp_path / "run"
    assert train(run, "--task=predcls", *detector, *NPG, options=f"+hp{options}") == 0
    (base, _, known), (novel, _, new) = (load_bundle(run / x) for x in ("model", "novel_model"))
    assert new.predicates[1:] and not set(new.predicates[1:]) & set(known.predicates)
    scores, on_base = read_json(run / "novel_metrics.json"), read_json(run / "test_metrics.json")
    assert set(on_base["protocol"]["training_counts"]) == set(known.predicates[1:])
    assert list(scores["per_predicate_R@100"]) == list(new.predicates[1:])
    a, b = on_base["R@50"], scores["R@50"]
    assert scores["HM"]["R@50"] == pytest.approx(2 * a * b / (a + b))
    assert scores["shuffled_names"]["as_good"]["R@50"] > 30  # two names have only two orders

    # The background is the one prompt that the two models share.
    embeddings, classes = torch.randn(4, 16), torch.tensor([[0, 1]] * 4)
    logits = [model.relation_head.classifier.score(embeddings, classes) for model in (base, novel)]
    torch.testing.assert_close(logits[0][:, 0], logits[1][:, 0], atol=0.01, rtol=0)
    assert not torch.allclose(logits[0][:, 1], logits[1][:, 1])

    assert train_net.main([f"--config-file={run / 'config.yaml'}", "--eval-only", "--resume"]) == 0
    assert read_json(run / "evaluation/novel_metrics.json")["R@50"] == pytest.approx(b)

    flags = [f"--model={run / 'model'}", f"--data={data}", "--precision=fp32", "--set=balance"]
    assert main(["tune", *flags, f"--output={tmp_path / 'tuned'}"]) == 0
    untuned = read_json(tmp_path / "tuned/balance.json")["grid"][0]
    assert untuned["mR@20"] == pytest.approx(read_json(run / "val_metrics.json")["mR@20"])


def test_tune_scores_each_weight_as_a_whole_run_would_and_saves_the_best(
    train, detector, data, tmp_path
):
    more = [
        f"{RELATION}GRADIENT_STATISTICS",
        "True",
        f"{HP}LEVELS",
        "[bp,iip]",
        "SOLVER.MAX_ITER",
        "20",
    ]
    assert train(tmp_path / "run", "--task=predcls", *detector, *more, options="+hp") == 0
    write_dataset(larger := tmp_path / "data", {"train": 1, "val": 30})
    flags = [
        f"--model={tmp_path / 'run/model'}",
        f"--data={larger}",
        f"--output={tmp_path / 'tuned'}",
    ]
    assert main(["tune", *flags, "--precision=fp32", "--values", "-9", "0", "9"]) == 0
    assert main(["tune", *flags]) == 2

    result = read_json(tmp_path / "tuned/tuning.json")
    scores = {row["alphas"][0]: row["MR@100"] for row in result["grid"]}
    assert list(scores) == [-9, 0, 0.1, 9] and len(set(scores.values())) > 1
    (chosen,) = result["chosen"]
    assert scores[chosen] == max(scores.values())
    assert (0.2, chosen) == load_bundle(tmp_path / "tuned")[1].MODEL.RELATION.CLASSIFIER.HP.ALPHAS
    for model, alpha in (("tuned", chosen), ("run/model", 0.1)):
        graphs = tmp_path / f"{model.replace('/', '-')}.jsonl"
        assert predict(tmp_path / model, larger, graphs, split="val") == 0
        assert evaluate(graphs, larger, "val")["MR@100"] == pytest.approx(scores[alpha])
    for kind, source in (("ensemble", "tuned"), ("gradients", "run"), ("recall", "run")):
        assert main(["plot", kind, str(tmp_path / source), f"--output={tmp_path / kind}.png"]) == 0


def test_tune_refuses_a_model_without_an_ensemble(predcls_run, data, tmp_path, capsys):
    flags = [f"--model={predcls_run / 'model'}", f"--data={data}", f"--output={tmp_path / 'tuned'}"]
    assert main(["tune", *flags, "--set=ensemble"]) == 2
    assert "no ensemble" in capsys.readouterr().err


def test_iv_and_iivr_are_their_formulas():
    features = torch.nn.functional.normalize(torch.randn(3, 7, 5) + torch.randn(3, 1, 5), dim=2)
    means, spread = features.mean(dim=1, keepdim=True), Spread(4)
    for rows in features.unbind(dim=1):
        spread.add(3 * rows, torch.tensor([0, 1, 3]))
    within = (features - means).square().sum().item() / 21
    between = (means - features.mean(dim=(0, 1))).square().sum().item() / 3
    expected = {"IV": within, "IIVR": within / between, "classes": 3, "samples": 21}
    assert spread.report() == pytest.approx(expected)


def test_training_gathers_a_predicates_pairs(train, detector, data, tmp_path):
    penet = [f"{RELATION}EMBEDDING.NAME", "penet", f"{RELATION}CLASSIFIER.NAME", "prototypes"]
    results = []
    for steps in ("1", "150"):
        run, output = tmp_path / steps, tmp_path / f"{steps}.json"
        assert train(run, "--task=predcls", *detector, *penet, "SOLVER.MAX_ITER", steps) == 0
        flags = [
            f"--model={run / 'model'}",
            f"--data={data}",
            "--split=train",
            f"--output={output}",
        ]
        assert main(["spread", *flags]) == 0
        results.append(read_json(output))
    assert results[0]["entities"]["samples"] == len(read_json(data / "train.json")["annotations"])
    assert results[1]["predicates"]["IIVR"] < results[0]["predicates"]["IIVR"]


def test_the_long_tailed_cuts_have_the_fields_sizes_and_resnet_32_its_own():
    for classes, expected in ((10, 12406), (100, 10847)):
        labels = np.arange(50_000) % classes
        assert len(Images(labels, labels).long_tailed(100).labels) == expected
    assert sum(p.numel() for p in cifar_resnet(32).parameters()) + 650 == 464_154


def test_cifars_own_files_are_read(tmp_path, monkeypatch):
    """Files of its layout, whose hashes can't be the real ones."""
    (folder := tmp_path / "cifar/cifar-100-python").mkdir(parents=True)
    batch = {"data": np.arange(2 * 3072).reshape(2, -1) // 1024, "fine_labels": [1, 0]}
    names = {"fine_label_names": ["apple", "oak_tree"]}
    for name, content in (("train", batch), ("test", batch), ("meta", names)):
        (folder / name).write_bytes(pickle.dumps(content))
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda *_: True)
    train, _, names = load_images("cifar100")
    assert (names, train.labels.tolist()) == (["apple", "oak tree"], [1, 0])
    assert train.pixels.shape == (2, 32, 32, 3) and train.pixels[1, 9, 9].tolist() == [3, 4, 5]


@pytest.mark.parametrize("options", ["+reweighting", "+hp+eql_v1", "+hfc+eql_v2"])
def test_the_classifiers_and_losses_learn_long_tailed_digits(tiny_clip, tmp_path, options):
    small = [
        "MODEL.DEVICE",
        "cpu",
        "MODEL.RESNETS.DEPTH",
        "8",
        "SOLVER.MAX_ITER",
        "120",
        "SOLVER.IMS_PER_BATCH",
        "32",
    ]
    flags = [f"--config=longtail/digits{options}", f"--output={tmp_path}", "--trials=1"]
    assert main(["classify", *flags, *small, "MODEL.TEXT_ENCODER.NAME", tiny_clip]) == 0
    report = read_json(tmp_path / "test_metrics.json")
    assert report["balanced_error"] < 80  # chance is 90
    assert report["balanced_error"] == pytest.approx(
        0.2 * report["head_error"] + 0.8 * report["tail_error"]
    )
    assert [report["protocol"]["training_counts"][name] for name in ("zero", "nine")] == [124, 6]
    assert main(["plot", "counts", str(tmp_path), f"--output={tmp_path / 'counts.png'}"]) == 0


def test_head_and_tail_ap_average_their_own_classes():
    boxes, detection = np.array([[0.0, 0, 9, 9], [20, 20, 29, 29]]), DetectionAP(3)
    found = Prediction(boxes[:1], np.array([0]), np.ones(1), np.empty((0, 3)))
    detection.add(found, image_labels(boxes, [0, 1]))
    groups = True, np.array([1, 0, 0], bool), np.array([0, 1, 1], bool), np.array([0, 0, 1], bool)
    assert list(map(detection.compute, groups)) == [50, 100, 0, None]


def test_a_detector_learns_with_hp_and_eql_and_reports_head_and_tail(train, data, tmp_path):
    counts = np.bincount([x["category_id"] for x in read_json(data / "train.json")["annotations"]])
    alone = ["MODEL.RELATION_ON", "False", "MODEL.ROI_BOX_HEAD.LONG_TAIL", "True"]
    alone += [f"{RELATION}HEAD_COUNT", str(np.sort(counts)[-3]), "SOLVER.MAX_ITER", "150"]
    assert train(tmp_path, *alone, "MODEL.ROI_BOX_HEAD.FC_DIM", "64", options="+hp+eql_v2") == 0
    report = read_json(tmp_path / "test_metrics.json")
    assert len(report["protocol"]["head_classes"]) == 2
    assert report["AP50"] == pytest.approx((report["head_AP50"] + report["tail_AP50"]) / 2)
    assert report["AP50"] > 5
    assert "loss_iip" in read_lines(tmp_path / "metrics.json")[0]
    assert train_net.main([f"--config-file={tmp_path / 'config.yaml'}", "--eval-only"]) == 0
    assert read_json(tmp_path / "evaluation/test_metrics.json") == report


def test_the_example_plugin_trains_in_two_processes_and_only_runs_when_named(
    tiny, detector, data, tmp_path
):
    example = ROOT / "examples/margin_head.py"
    assert len(example.read_text().splitlines()) < 50

    def command(*words):
        code = "import sys; from sgg_d2.cli import main; sys.exit(main())"
        return subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)

    own = f"{RELATION}CLASSIFIER.NAME cosine {RELATION}LOSS.NAME margin TEST.EVALUATORS [variety]"
    own += f" {RELATION}CLASSIFIER.ARGS.SCALE 0.0 {RELATION}FREQUENCY_BIAS False"
    flags = [f"--data={data}", f"--output={tmp_path / 'run'}", "--task=predcls", "--num-gpus=2"]
    result = command(
        "train",
        *flags,
        "--config=demo/shapes+gcl",
        f"--plugin={example}",
        *tiny,
        *detector,
        *own.split(),
    )
    assert result.returncode == 0, result.stderr
    report = read_json(tmp_path / "run/test_metrics.json")
    assert report["evaluators"] == {"variety": {"predicates in a top 20": 1}}  # at scale 0, all tie

    flags = [
        str(data / "images"),
        f"--boxes={data / 'val.json'}",
        f"--model={tmp_path / 'run/model'}",
    ]
    flags.append(f"--output={tmp_path / 'graphs.jsonl'}")
    assert "pass --plugin" in command("predict", *flags).stderr
    assert command("predict", *flags, f"--plugin={example}").returncode == 0


def test_a_plugins_context_gets_its_arguments_and_a_misspelt_one_is_named(
    train, detector, tmp_path, capsys
):
    (plugin := tmp_path / "doubled.py").write_text("""
from sgg_d2.modeling import CONTEXTS, Context, ContextOutput

@CONTEXTS.register("repeated")
class Repeated(Context):
    def __init__(self, cfg, input_dim, *, times=1):
        super().__init__()
        self.times, self.output_dim = times, times * input_dim

    def forward(self, batch):
        return ContextOutput(batch.features.repeat(1, self.times), batch.given_labels)
""")
    flags = [
        "--task=predcls",
        f"--plugin={plugin}",
        *detector,
        f"{RELATION}CONTEXT.NAME",
        "repeated",
    ]
    assert train(tmp_path / "run", *flags, f"{RELATION}CONTEXT.ARGS.TIMS", "3") == 2
    assert "Did you mean 'TIMES'" in capsys.readouterr().err
    assert train(tmp_path / "run", *flags, f"{RELATION}CONTEXT.ARGS.TIMES", "3") == 0
    weights = read_checkpoint(tmp_path / "run/model")["model"]
    assert weights["roi_heads.relation_head.embedding.roles.weight"].shape[1] == 3 * 16
    again = ["--resume", *flags, f"{RELATION}CONTEXT.ARGS.TIMES", "3"]
    for overrides, cause in (
        (again[:-2], "TIMES 3 (now 'unset')"),
        ([*again, f"{RELATION}HEAD_FRACTION", "0.9"], "HEAD_FRACTION 0.2 (now 0.9)"),
        ([*again, "DATASETS.SHOTS", "9"], "SHOTS 0 (now 9)"),
    ):
        assert train(tmp_path / "run", *overrides) == 2
        assert cause in capsys.readouterr().err
    del sys.modules["sgg_d2_plugin_doubled"].CONTEXTS.classes["repeated"]


def test_two_processes_share_eqls_accumulators_and_the_gradient_statistics(
    tiny, detector, data, tmp_path
):
    places = ["DATASETS.FOLDER", data, "OUTPUT_DIR", tmp_path, f"{RELATION}TASK", "predcls"]
    flags = [
        "--config-file=demo/shapes+hfc+eql_v2",
        "--num-gpus=2",
        *tiny,
        *detector,
        *places,
    ]
    flags += [f"{RELATION}GRADIENT_STATISTICS", "True", f"{RELATION}PAIRS_PER_IMAGE", "999"]
    flags += ["SOLVER.MAX_ITER", "10", "DATALOADER.FILTER_EMPTY_ANNOTATIONS", "False"]
    subprocess.run([sys.executable, ROOT / "tools/train_net.py", *flags], check=True, timeout=300)
    state = read_checkpoint(tmp_path / "model")["model"]
    eql, sums = (
        state[f"roi_heads.relation_head.{k}"] for k in ("loss.gradients", "gradients.sums")
    )
    # Both ranks' photos count: with every pair drawn, an epoch is all of them.
    counts = np.bincount([x["image_id"] for x in read_json(data / "train.json")["annotations"]])
    assert sums[0, 3].sum() == (counts * (counts - 1)).sum()
    # EQL's own sums are of |σ - y| on the whole batch; the statistics' are its loss's gradients.
    torch.testing.assert_close(sums[0, :2], eql, rtol=1e-4, atol=1e-6)

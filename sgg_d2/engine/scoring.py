"""Score a model on a config's val, test and novel splits, and save the results."""

import logging
from pathlib import Path
from typing import Any

import msgspec
from detectron2.config import CfgNode
from detectron2.evaluation import inference_on_dataset
from detectron2.utils import comm

from sgg_d2.catalog import statistics_of, vocabulary_of
from sgg_d2.checkpoint import save_bundle
from sgg_d2.data.novel import NOVEL_SPLIT, has_novel_split
from sgg_d2.engine.novel import NovelEvaluator, harmonic_means, with_predicates
from sgg_d2.engine.trainer import SceneGraphTrainer
from sgg_d2.evaluation import EVALUATORS, format_report, save_report
from sgg_d2.evaluation.box_evaluator import BoxEvaluator
from sgg_d2.modeling import SceneGraphRCNN
from sgg_d2.text.language import Language

logger = logging.getLogger(__name__)

Reports = dict[str, dict[str, Any]]


def score(cfg: CfgNode, model: SceneGraphRCNN, folder: Path) -> Reports:
    """Write `{split}_metrics.json` for each split, and return the reports on the first rank."""
    reports: Reports = {}

    def keep(split: str, report: dict[str, Any]) -> None:
        reports[split] = report
        save_report(report, folder / f"{split}_metrics.json")
        logger.info("\n%s", format_report(report))

    for name in (*cfg.DATASETS.VAL, *cfg.DATASETS.TEST):
        evaluator = _evaluator(cfg, name)
        if base := _run(cfg, model, name, evaluator):
            keep(evaluator.split, base)
    if has_novel_split(cfg):
        vocabulary = vocabulary_of(NOVEL_SPLIT)
        encoder = Language.from_config(cfg).encoder(model.relation_head.classifier.language)
        model, cfg = with_predicates(model, cfg, vocabulary, encoder)
        evaluator = NovelEvaluator(NOVEL_SPLIT, cfg.MODEL.RELATION.TASK)
        if novel := _run(cfg, model, NOVEL_SPLIT, evaluator):
            keep(NOVEL_SPLIT, novel | {"HM": harmonic_means(reports.get("test", {}), novel)})
            save_bundle(folder / "novel_model", model, cfg, vocabulary)
    return reports


def _evaluator(cfg: CfgNode, name: str) -> Any:
    if cfg.MODEL.RELATION_ON:
        return SceneGraphTrainer.build_evaluator(cfg, name)
    classes = statistics_of(cfg.DATASETS.TRAIN).objects
    return BoxEvaluator(name, classes, cfg.MODEL.RELATION.HEAD_FRACTION)


def _run(cfg: CfgNode, model: SceneGraphRCNN, name: str, evaluator: Any) -> dict[str, Any]:
    """Return the evaluator's report with the plug-ins' results, or nothing on the other ranks."""
    plugins = [EVALUATORS.classes[plugin](cfg, name) for plugin in cfg.TEST.EVALUATORS]
    loader = SceneGraphTrainer.build_test_loader(cfg, name)
    results = inference_on_dataset(model, loader, [evaluator, *plugins])
    if not (plugins and comm.is_main_process()):
        return evaluator.report
    # Through JSON, since an evaluator may return NumPy's numbers, or NaN for "not applicable".
    theirs = dict(list(results.items())[1:])
    encoded = msgspec.json.encode(theirs, enc_hook=lambda values: values.tolist())
    return evaluator.report | {"evaluators": msgspec.json.decode(encoded)}

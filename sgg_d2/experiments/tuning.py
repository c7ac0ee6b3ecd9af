"""Choose test-time settings on val: HP's ensemble (its appendix, 8.3), and the balance."""

import copy
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

from detectron2.data import MetadataCatalog

from sgg_d2.catalog import statistics_of
from sgg_d2.engine.balancing import BalanceCurve
from sgg_d2.engine.trainer import SceneGraphTrainer
from sgg_d2.errors import InputError, unknown_name
from sgg_d2.evaluation import SceneGraphEvaluator
from sgg_d2.experiments.splits import BundleOnSplit
from sgg_d2.modeling.debias import Balance
from sgg_d2.modeling.heads import HierarchicalClassifier
from sgg_d2.modeling.heads.hierarchy import alphas_key


def has_ensemble(job: BundleOnSplit) -> bool:
    classifier = job.model.relation_head.classifier
    return isinstance(classifier, HierarchicalClassifier) and bool(classifier.hierarchy.alphas)


def _evaluator(job: BundleOnSplit, metric: str) -> SceneGraphEvaluator:
    evaluator = SceneGraphTrainer.build_evaluator(job.cfg, job.dataset_name)
    if metric not in (names := evaluator.metrics.report().keys() - {"protocol"}):
        raise unknown_name("metric", metric, names)
    return evaluator


def _best(rows: list[dict[str, Any]], metric: str) -> dict[str, Any]:
    if metric not in rows[0]:
        raise InputError(f"{metric} is not applicable to this split. Choose another --metric.")
    return max(rows, key=lambda row: (round(row[metric], 9), row["R@100"]))


def tune_balance(job: BundleOnSplit, metric: str) -> dict[str, Any]:
    """Score each balance, write the best into `job.cfg`, and return the table."""
    relation, head = job.cfg.MODEL.RELATION, job.model.relation_head
    if not relation.PREDICATE_COUNTS:  # as a converted model, or one of an early release, has none
        names = MetadataCatalog.get(job.dataset_name).train_datasets
        relation.PREDICATE_COUNTS = statistics_of(names).predicates.counts[1:].tolist()
        head.balance = Balance(relation.PREDICATE_COUNTS, 0.0).to(job.model.device)
    evaluator = _evaluator(job, metric)
    curve = BalanceCurve(head.balance, partial(copy.deepcopy, evaluator.metrics))
    for inputs, batch, context in job.images(job.model.task):
        graphs = head.rank(batch, context, head.score(batch, context))
        (output,) = job.model.outputs(graphs, inputs)
        curve.add(output["scene_graph"], evaluator.truth[inputs[0]["image_id"]])
    rows, before = curve.rows(), head.balance.amount
    relation.BALANCE = _best(rows, metric)["balance"]
    return {"metric": metric, "before": before, "chosen": relation.BALANCE, "grid": rows}


def tune_ensemble(job: BundleOnSplit, values: Sequence[float], metric: str) -> dict[str, Any]:
    """Score every combination of `values`, write the best into `job.cfg`, and return the table.

    The network runs once an image, and only the ranking is repeated. Ties go to the higher recall,
    then to the model's own weights, which are always tried, then to the smaller ones.
    """
    model, head = job.model, job.model.relation_head
    classifier = head.classifier
    if not has_ensemble(job):
        raise InputError(
            "this model has no ensemble to tune: that takes hp or hfc, with two levels."
        )
    if head.tde:
        raise InputError("this model scores by TDE, under which its ensemble can't be tuned.")
    hierarchy = classifier.hierarchy
    grid = [tuple(hierarchy.alphas), *product(sorted(values), repeat=len(hierarchy.alphas))]
    first = _evaluator(job, metric)
    evaluators = {alphas: copy.copy(first) for alphas in grid}
    for evaluator in evaluators.values():
        evaluator.reset()

    for inputs, batch, context in job.images(model.task):
        branches = classifier.branches(head.embed(batch, context), context.labels[batch.pairs])
        for alphas, evaluator in evaluators.items():
            graphs = head.rank(batch, context, hierarchy.combine(branches, alphas))
            evaluator.process(inputs, model.outputs(graphs, inputs))

    rows: list[dict[str, Any]] = [
        {"alphas": list(alphas)} | evaluator.evaluate()["scene_graph"]
        for alphas, evaluator in evaluators.items()
    ]
    best, before = _best(rows, metric), hierarchy.alphas
    hierarchy.alphas = best["alphas"]
    hp = job.cfg.MODEL.RELATION.CLASSIFIER.HP
    chosen = dict(enumerate(hp[alphas_key(job.cfg)]))
    chosen.update(zip(hierarchy.voters, best["alphas"], strict=True))
    hp[alphas_key(job.cfg)] = tuple(chosen.values())
    return {
        "metric": metric,
        "levels": hierarchy.levels[1:],
        "before": before,
        "chosen": best["alphas"],
        "grid": sorted(rows, key=lambda row: row["alphas"]),
    }

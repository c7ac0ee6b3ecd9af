"""Search the ensemble's weights on val (HP appendix, section 8.3)."""

import copy
from collections.abc import Sequence
from itertools import product
from typing import Any

from sgg_d2.engine.trainer import SceneGraphTrainer
from sgg_d2.errors import InputError, unknown_name
from sgg_d2.experiments.splits import BundleOnSplit
from sgg_d2.modeling.heads import HierarchicalClassifier
from sgg_d2.modeling.heads.hierarchy import alphas_key


def tune(job: BundleOnSplit, values: Sequence[float], metric: str) -> dict[str, Any]:
    """Score every combination of `values`, write the best into `job.cfg`, and return the table.

    The network runs once an image, and only the ranking is repeated. Ties go to the higher recall,
    then to the model's own weights, which are always tried, then to the smaller ones.
    """
    model, head = job.model, job.model.relation_head
    classifier = head.classifier
    if not (isinstance(classifier, HierarchicalClassifier) and classifier.hierarchy.alphas):
        raise InputError(
            "this model has no ensemble to tune: that takes hp or hfc, with two levels."
        )
    if head.tde:
        raise InputError("this model scores by TDE, under which its ensemble can't be tuned.")
    hierarchy = classifier.hierarchy
    grid = [tuple(hierarchy.alphas), *product(sorted(values), repeat=len(hierarchy.alphas))]
    first = SceneGraphTrainer.build_evaluator(job.cfg, job.dataset_name)
    if metric not in (names := first.metrics.report().keys() - {"protocol"}):
        raise unknown_name("metric", metric, names)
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
    if metric not in rows[0]:
        raise InputError(f"{metric} is not applicable to this split. Choose another --metric.")
    best = max(rows, key=lambda row: (round(row[metric], 9), row["R@100"]))
    hp = job.cfg.MODEL.RELATION.CLASSIFIER.HP
    chosen = dict(enumerate(hp[alphas_key(job.cfg)]))
    chosen.update(zip(hierarchy.voters, best["alphas"], strict=True))
    hp[alphas_key(job.cfg)] = tuple(chosen.values())
    return {
        "metric": metric,
        "levels": hierarchy.levels[1:],
        "before": hierarchy.alphas,
        "chosen": best["alphas"],
        "grid": sorted(rows, key=lambda row: row["alphas"]),
    }

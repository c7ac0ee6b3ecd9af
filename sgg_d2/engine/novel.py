"""Score a model on predicates that it never trained on."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import harmonic_mean
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from detectron2.utils import comm

from sgg_d2.catalog import vocabulary_of
from sgg_d2.checkpoint.weights import RELATION_HEAD
from sgg_d2.evaluation import Prediction, SceneGraphEvaluator, SceneGraphMetrics
from sgg_d2.evaluation.metrics import KS
from sgg_d2.labels import ImageLabels, Vocabulary
from sgg_d2.modeling import SceneGraphRCNN
from sgg_d2.text.encoder import TextEncoder

SHUFFLES = 50
RECALLS = [f"{name}@{k}" for name in ("R", "mR", "MR") for k in KS]


def with_predicates(
    model: SceneGraphRCNN,
    cfg: CfgNode,
    vocabulary: Vocabulary,
    encoder: TextEncoder,
    counts: Sequence[float] = (),
) -> tuple[SceneGraphRCNN, CfgNode]:
    """Return a copy of an HP model whose base prompts read other names, with its config.

    Without `counts` for those names, it has no balance.
    """
    cfg = cfg.clone()
    cfg.defrost()
    relation = cfg.MODEL.RELATION
    relation.NUM_PREDICATES = len(vocabulary.predicates) - 1
    relation.CLASSIFIER.HP.LEVELS = ["bp"]
    relation.PREDICATE_COUNTS, relation.BALANCE = list(counts), relation.BALANCE * bool(counts)
    relation.GCL.ENABLED = relation.GRADIENT_STATISTICS = False
    copy = build_model(cfg).eval()

    state, own, prefix = model.state_dict(), copy.state_dict(), f"{RELATION_HEAD}classifier."
    state[f"{prefix}log_scales"] = state[f"{prefix}log_scales"][:1]
    tokens = own[f"{prefix}tokens"]  # none, for fixed prompts
    state[f"{prefix}tokens"] = state[f"{prefix}tokens"][:1] if len(tokens) else tokens
    of_names = (f"{prefix}vectors", f"{prefix}table.")
    copy.load_state_dict({k: own[k] if k.startswith(of_names) else state[k] for k in own})
    hp = copy.relation_head.classifier
    hp.read_with(encoder, vocabulary)
    hp.stale = True
    return copy, cfg


class NovelEvaluator(SceneGraphEvaluator):
    """Also scores the predictions with the names shuffled, which is what chance would recall.

    Each name's logit is its own, so renaming the predictions is the same as shuffling the prompts.
    """

    def __init__(self, dataset_name: str, task: str):
        self.task, self.vocabulary = task, vocabulary_of(dataset_name)
        rng, count = np.random.default_rng(0), len(self.vocabulary.predicates) - 1
        self.shuffles = [np.r_[0, rng.permutation(count) + 1] for _ in range(SHUFFLES)]
        super().__init__(dataset_name, task)

    def reset(self) -> None:
        super().reset()
        self.controls = [SceneGraphMetrics(self.task, self.vocabulary) for _ in self.shuffles]

    def add(self, prediction: Prediction, truth: ImageLabels) -> None:
        super().add(prediction, truth)
        best = prediction.relations[: max(KS)]
        for shuffle, control in zip(self.shuffles, self.controls, strict=True):
            renamed = np.column_stack([best[:, :2], shuffle[best[:, 2]]])
            control.add(replace(prediction, relations=renamed, predicate_scores=None), truth)

    def evaluate(self) -> dict[str, dict[str, float]]:
        results, ranks = super().evaluate(), comm.gather(self.controls)
        if comm.is_main_process():
            for others in ranks[1:]:
                for control, other in zip(ranks[0], others, strict=True):
                    control.merge(other)
            reports = [control.report() for control in ranks[0]]
            scores = {key: np.array([report[key] for report in reports]) for key in RECALLS}
            self.report["shuffled_names"] = {
                "shuffles": SHUFFLES,
                "mean": {key: float(values.mean()) for key, values in scores.items()},
                "as_good": {
                    k: 100 * float((v >= self.report[k]).mean()) for k, v in scores.items()
                },
            }
        return results


def harmonic_means(base: dict[str, Any], novel: dict[str, Any]) -> dict[str, float | None]:
    """Return the HM of each recall on the base and on the novel predicates."""
    return {
        key: None if base.get(key) is None else harmonic_mean([base[key], novel[key]])
        for key in RECALLS
    }

"""A classifier, a loss and an evaluator of one's own. See docs/extending.md."""

import torch
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm
from torch import nn
from torch.nn import functional as F

from sgg_d2.evaluation import EVALUATORS
from sgg_d2.modeling import CLASSIFIERS, LOSSES, Classifier, PredicateLoss, cross_entropy


@CLASSIFIERS.register("cosine")
class CosineClassifier(Classifier):
    def __init__(self, cfg, input_dim, *, scale=16.0):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(cfg.MODEL.RELATION.NUM_PREDICATES + 1, input_dim))
        self.scale = scale

    def forward(self, embeddings):
        return self.scale * F.normalize(embeddings) @ F.normalize(self.weight).T


@LOSSES.register("margin")
class MarginLoss(PredicateLoss):
    def __init__(self, cfg, *, margin=2.0):
        super().__init__()
        self.margin = margin

    def initialize(self, priors):  # before training: rare predicates must win by more
        self.margins = self.margin * torch.tensor(priors.classes.counts + 1.0).float() ** -0.25
        self.margins[0] = 0  # the background

    def forward(self, logits, labels):
        handicap = F.one_hot(labels, logits.shape[1]) * self.margins.to(logits)
        return cross_entropy(logits - handicap, labels)


@EVALUATORS.register("variety")
class Variety(DatasetEvaluator):
    def __init__(self, cfg, dataset_name):
        self.used = set()

    def process(self, inputs, outputs):
        self.used.update(p for x in outputs for p in x["scene_graph"].predicates[:20].tolist())

    def evaluate(self):
        return {"variety": {"predicates in a top 20": len(set().union(*comm.gather(self.used)))}}

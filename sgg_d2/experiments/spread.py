"""How tightly a model's features gather by class: IV and IIVR (PE-Net supplement, section A)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from sgg_d2.catalog import labels_of
from sgg_d2.experiments.splits import BundleOnSplit
from sgg_d2.modeling.heads import PENetEmbedding, PrototypeClassifier


class Spread:
    """Sums of unit vectors by class, which is all that their variances take."""

    def __init__(self, num_classes: int):
        self.counts = torch.zeros(num_classes, dtype=torch.float64)
        self.sums: Tensor | int = 0
        self.squares = torch.zeros_like(self.counts)

    def add(self, features: Tensor, labels: Tensor) -> None:
        unit, labels = F.normalize(features.cpu().double(), dim=1), labels.cpu()
        members = F.one_hot(labels, len(self.counts)).T.double()
        self.counts += members.sum(dim=1)
        self.sums = self.sums + members @ unit
        self.squares += members @ unit.square().sum(dim=1)

    def report(self) -> dict[str, float | int | None]:
        """Classes weigh alike, whatever their sizes. One with a single sample has no variance."""
        seen = self.counts > 1
        sizes = {"classes": int(seen.sum()), "samples": int(self.counts[seen].sum())}
        if isinstance(self.sums, int) or not seen.any():
            return {"IV": None, "IIVR": None, **sizes}
        means = self.sums[seen] / self.counts[seen, None]
        within = float((self.squares[seen] / self.counts[seen] - means.square().sum(dim=1)).mean())
        between = float(means.var(dim=0, correction=0).sum())
        return {"IV": within, "IIVR": within / between if between else None, **sizes}


def measure_spread(job: BundleOnSplit) -> dict[str, dict[str, float | int | None]]:
    """Measure, in PredCls, the objects and the annotated pairs.

    PE-Net gives its subject entities and projected pairs; other models their context features and
    pair embeddings.
    """
    head, truth = job.model.relation_head, {x.image_id: x for x in labels_of(job.dataset_name)}
    entities, predicates = map(Spread, map(len, job.vocabulary.to_dict().values()))
    for (inputs,), batch, context in job.images("predcls"):
        objects = context.features
        if isinstance(head.embedding, PENetEmbedding):
            objects = head.embedding.prepare(context, batch)[0]
        entities.add(objects, context.labels)

        relations = batch.pairs.new_tensor(truth[inputs["image_id"]].relations)
        rows, columns = (relations[:, None, :2] == batch.pairs).all(dim=2).nonzero().T
        pairs = head.embed(batch, context)[columns]
        if isinstance(head.classifier, PrototypeClassifier):
            pairs = head.classifier.project(pairs)
        predicates.add(pairs, relations[rows, 2])
    return {"entities": entities.report(), "predicates": predicates.report()}

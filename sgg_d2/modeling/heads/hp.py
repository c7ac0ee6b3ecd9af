"""HP, hierarchical prompt learning (Zhu et al., 2024), after its appendix's Algorithms 1 and 2."""

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.labels import Vocabulary
from sgg_d2.modeling.distributed import gather_rows
from sgg_d2.modeling.heads.base import CLASSIFIERS, Classifier, VectorClassifier
from sgg_d2.modeling.heads.hierarchy import HierarchicalClassifier, Hierarchy
from sgg_d2.modeling.heads.prompts import PromptEncoder, TripletTable, grouped_cosine
from sgg_d2.modeling.heads.prototypes import PrototypeSpace
from sgg_d2.modeling.layers import INITIAL_LOG_SCALE, MASKED, scaled_cosine, xavier_linear
from sgg_d2.modeling.priors import Priors
from sgg_d2.text.encoder import TextEncoder

TRIPLET_FORMATS = ("dtp", "edtp")


def informative_loss(
    prompts: Tensor,
    labels: Tensor,
    modalities: list[Tensor],
    log_scale: Tensor,
    scope: Tensor | None = None,
) -> Tensor:
    """Algorithm 1: contrast B samples' prompts with their pair embeddings and triplet texts.

    The appendix's listing adds one visual term twice; these are the four of its Eq. 17.

    Args:
        prompts: (R, D), of which each of the (B,) `labels` picks one.
        modalities: (B, D) each.
        scope: for Eq. 16, the (R,) classes among whose prompts a sample must find its own.
            Algorithm 1 has it search the batch's.
    """
    matches, terms = torch.arange(len(labels), device=labels.device), []
    own = prompts.index_select(0, labels)
    for samples in modalities:
        table = scaled_cosine(own, samples, log_scale)
        terms.append(F.cross_entropy(table, matches))
        if scope is None:
            terms.append(F.cross_entropy(table.T, matches))
        else:
            logits = scaled_cosine(samples, prompts, log_scale).masked_fill(~scope, MASKED)
            terms.append(F.cross_entropy(logits, labels))
    return torch.stack(terms).mean()


@CLASSIFIERS.register("hp")
class HierarchicalPrompts(HierarchicalClassifier, VectorClassifier):
    """Score pairs by their cosines with each level's prompts.

    A level's format is "ctp" (two learned tokens around the name), "rp" (the bare name) or, for the
    base level, "dtp" or "edtp" (the pair's own triplet, encoded as needed or beforehand).
    """

    @configurable
    def __init__(
        self,
        *,
        input_dim: int,
        num_predicates: int,
        token_dim: int,
        text_dim: int,
        hierarchy: Hierarchy,
        num_classes: int = 0,
        language: str = "clip",
        bp_format: str = "ctp",
        ip_format: str = "ctp",
        class_specific: bool = True,
        text_loss: bool = True,
        contrast: str = "samples",
        space: PrototypeSpace | None = None,
    ):
        """With `space`, all texts are mapped into PE-Net's, and its losses apply to BP."""
        levels = hierarchy.levels
        super().__init__(len(levels), num_predicates, 2 * input_dim if space else text_dim)
        self.hierarchy, self.space, self.language = hierarchy, space, language
        self.text_loss, self.contrast = text_loss, contrast
        self.formats = [bp_format if level == "bp" else ip_format for level in levels]
        self.to_prototype = space.to_prototype(text_dim, input_dim) if space else None
        self.project = space.projection(input_dim) if space else xavier_linear(input_dim, text_dim)
        shape = self.formats.count("ctp"), num_predicates if class_specific else 1, 2, token_dim
        self.tokens = nn.Parameter(0.02 * torch.randn(shape))
        self.log_scales = nn.Parameter(torch.full((len(levels),), INITIAL_LOG_SCALE))
        is_table = self.formats[0] == "edtp"
        self.table = TripletTable(num_classes, num_predicates, text_dim) if is_table else None
        self.text: PromptEncoder | None = None  # only training and DTP need it

    @classmethod
    def from_config(cls, cfg: CfgNode, input_dim: int) -> dict:
        model, hp = cfg.MODEL, cfg.MODEL.RELATION.CLASSIFIER.HP
        keys = "LANGUAGE", "BP_FORMAT", "IP_FORMAT", "CLASS_SPECIFIC", "TEXT_LOSS", "CONTRAST"
        return super().from_config(cfg, input_dim) | {
            "token_dim": model.BERT.DIM if hp.LANGUAGE == "bert" else model.TEXT_ENCODER.WIDTH,
            "text_dim": model.BERT.DIM if hp.LANGUAGE == "bert" else model.TEXT_ENCODER.DIM,
            "hierarchy": Hierarchy(cfg),
            "num_classes": model.ROI_HEADS.NUM_CLASSES,
            "space": PrototypeSpace.from_config(cfg) if hp.ON_PROTOTYPES else None,
            **{key.lower(): hp[key] for key in keys},
        }

    def initialize(self, priors: Priors) -> None:
        names = Vocabulary(priors.statistics.vocabulary.objects, priors.classes.names)
        self.read_with(priors.language.encoder(self.language), names)
        self.prompts.expect(priors.statistics.triplets)
        self.stale = True

    def read_with(self, encoder: TextEncoder, vocabulary: Vocabulary) -> None:
        self.text = PromptEncoder(encoder, vocabulary)

    def was_trained_with(self, encoder: TextEncoder, vocabulary: Vocabulary) -> bool:
        """Whether the encoder gives the prompt features that were saved."""
        self.read_with(encoder, vocabulary)
        if self.table is not None:
            saved, features = self.table.features[:1, 0], self.prompts.encode_pairs([(0, 0)])
        else:
            with torch.no_grad():
                saved, features = self.vectors, self.compute_vectors()
        return bool((saved - features).norm() <= 0.05 * saved.norm())  # bf16 may have made them

    @property
    def predicts_with_text(self) -> bool:
        """Whether its saved weights are not enough to predict with."""
        return self.formats[0] == "dtp"

    @property
    def prompts(self) -> PromptEncoder:
        if self.text is None:
            raise RuntimeError("this needs a text encoder: call sgg_d2.modeling.initialize first")
        return self.text

    def _place(self, texts: Tensor) -> Tensor:
        return texts if self.to_prototype is None else self.project(self.to_prototype(texts))

    def _encode(self, needed: Tensor) -> Tensor:
        """Return (L, R, D) prompt features where (L, R) flags ask for them, all in one pass."""
        vectors = torch.zeros_like(self.vectors)
        if self.table is not None:
            self.table.fill(self.prompts)
        for kind in sorted({"ctp", "rp"}.intersection(self.formats)):
            is_kind = needed.new_tensor([own == kind for own in self.formats])
            chosen = needed & is_kind[:, None]
            if len(predicates := chosen.nonzero()[:, 1]) == 0:
                continue
            if kind == "rp":
                features = self.prompts.names[predicates]
            else:
                tokens = self.tokens.expand(-1, needed.shape[1], -1, -1)[needed[is_kind]]
                features = self.prompts.encode_prompts(predicates, tokens)
            vectors = vectors.index_put((chosen,), self._place(features).float())
        return vectors

    def compute_vectors(self) -> Tensor:
        if self.text is None:  # a loaded model, whose saved vectors stand
            return self.vectors
        return self._encode(torch.ones_like(self.hierarchy.scopes))

    def _logits(self, row: int, visual: Tensor, vectors: Tensor, classes: Tensor | None) -> Tensor:
        if self.formats[row] not in TRIPLET_FORMATS or len(visual) == 0:
            return scaled_cosine(visual, vectors[row], self.log_scales[row])
        assert classes is not None, "triplet prompts need the pairs' classes: call score()"
        distinct, groups = classes.unique(dim=0, return_inverse=True)
        if self.table is None:
            prompts = self.prompts.recall_pairs(distinct.tolist())
        else:
            prompts = self.table(distinct)
        return grouped_cosine(visual, prompts, groups) * self.log_scales[row].exp()

    def branches(self, embeddings: Tensor, classes: Tensor | None) -> Tensor:
        visual, vectors = self.project(embeddings), self.class_vectors()
        rows = range(len(vectors))
        return torch.stack([self._logits(row, visual, vectors, classes) for row in rows])

    def forward_train(
        self, embeddings: Tensor, triplets: Tensor
    ) -> tuple[Tensor | None, dict[str, Tensor]]:
        self.stale, hierarchy = True, self.hierarchy
        visual, is_related = self.project(embeddings), triplets[:, 2] > 0
        # The samples to contrast span all processes, so that their number is no part of the recipe.
        samples, related = gather_rows(visual[is_related]), gather_rows(triplets[is_related])

        needed = hierarchy.scopes.clone()
        if self.contrast == "samples":  # which reads only the prompts of this batch's labels
            needed[hierarchy.has_base :] &= related[:, 2].bincount(minlength=needed.shape[1]) > 0
        vectors = self._encode(needed)

        losses = {}
        if self.space and hierarchy.has_base:
            losses = self.space.regularize(visual, vectors[0], triplets[:, 2])
        for row, level in hierarchy.informative:
            chosen = hierarchy.scopes[row, related[:, 2]]
            loss = self._level_loss(row, vectors[row], samples[chosen], related[chosen])
            losses[f"loss_{level}"] = hierarchy.omega * loss
        if not hierarchy.has_base:
            return None, losses
        return self._logits(0, visual, vectors, triplets[:, :2]), losses

    def _level_loss(self, row: int, prompts: Tensor, visual: Tensor, triplets: Tensor) -> Tensor:
        if len(triplets) == 0:
            return 0 * self.log_scales[row]
        modalities = [visual]
        if self.text_loss:
            modalities.append(self._place(self.prompts.encode_triplets(triplets)))
        scope = self.hierarchy.scopes[row] if self.contrast == "classes" else None
        return informative_loss(prompts, triplets[:, 2], modalities, self.log_scales[row], scope)

    def expert(self) -> Classifier:
        return _PromptExpert(self)


class _PromptExpert(Classifier):
    """Base prompts and a temperature of its own. The projection and the text encoder are HP's."""

    def __init__(self, hp: HierarchicalPrompts):
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn_like(hp.tokens[0]))
        self.log_scale = nn.Parameter(torch.tensor(INITIAL_LOG_SCALE))
        self.shared = (hp,)  # in a tuple, so that it is not saved a second time

    def expert_logits(self, embeddings: Tensor, triplets: Tensor, scope: Tensor) -> Tensor:
        (hp,), predicates = self.shared, scope.nonzero()[:, 0]
        tokens = self.tokens.expand(len(scope), -1, -1)[scope]
        prompts = hp._place(hp.prompts.encode_prompts(predicates, tokens))
        logits = scaled_cosine(hp.project(embeddings), prompts, self.log_scale)
        return logits.new_zeros(len(logits), len(scope)).index_copy(1, predicates, logits)

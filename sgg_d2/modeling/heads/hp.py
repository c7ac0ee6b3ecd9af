"""HP, hierarchical prompt learning (Zhu et al., 2024), after its appendix's Algorithms 1 and 2."""

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.errors import InputError
from sgg_d2.modeling.distributed import gather_rows
from sgg_d2.modeling.heads.base import CLASSIFIERS, VectorClassifier
from sgg_d2.modeling.heads.prompts import PromptEncoder
from sgg_d2.modeling.heads.prototypes import PrototypeSpace
from sgg_d2.modeling.layers import INITIAL_LOG_SCALE, scaled_cosine
from sgg_d2.modeling.priors import Priors

# The base prompts train on all pairs, FIP on related pairs, and IIP on pairs with a tail predicate.
LEVELS = ("bp", "fip", "iip")


def informative_loss(prompts: Tensor, visual: Tensor, texts: Tensor, log_scale: Tensor) -> Tensor:
    """Algorithm 1: contrast B samples' prompts with their pair embeddings and triplet texts.

    The appendix's listing adds one visual term twice; these are the four of its Eq. 17.
    """
    matches = torch.arange(len(prompts), device=prompts.device)
    tables = [scaled_cosine(prompts, other, log_scale) for other in (visual, texts)]
    return torch.stack([F.cross_entropy(t, matches) for x in tables for t in (x, x.T)]).mean()


@CLASSIFIERS.register("hp")
class HierarchicalPrompts(VectorClassifier):
    """Score pairs against three levels of class-specific prompts, which vote at test time."""

    is_tail: Tensor

    @configurable
    def __init__(
        self,
        *,
        input_dim: int,
        num_predicates: int,
        token_dim: int,
        text_dim: int,
        omega: float,
        alphas: tuple[float, float],
        head_fraction: float,
        space: PrototypeSpace | None = None,
    ):
        """With `space`, all texts are mapped into PE-Net's, and its losses apply to BP."""
        super().__init__(len(LEVELS), num_predicates, 2 * input_dim if space else text_dim)
        if len(alphas) != len(LEVELS) - 1:
            raise InputError(f"HP's ALPHAS are one weight for FIP and one for IIP, not {alphas}.")
        self.omega, self.alphas, self.head_fraction = omega, alphas, head_fraction
        self.space = space
        if space:
            self.to_prototype, self.project = space.layers(text_dim, input_dim)
        else:
            self.project = linear = nn.Linear(input_dim, text_dim)
            nn.init.xavier_normal_(linear.weight)
            nn.init.zeros_(linear.bias)
        self.tokens = nn.Parameter(0.02 * torch.randn(len(LEVELS), num_predicates, 2, token_dim))
        self.log_scales = nn.Parameter(torch.full((len(LEVELS),), INITIAL_LOG_SCALE))
        self.register_buffer("is_tail", torch.zeros(num_predicates, dtype=torch.bool))
        self.text: PromptEncoder | None = None  # only training needs it

    @classmethod
    def from_config(cls, cfg: CfgNode, input_dim: int) -> dict:
        relation = cfg.MODEL.RELATION
        hp = relation.CLASSIFIER.HP
        return super().from_config(cfg, input_dim) | {
            "token_dim": cfg.MODEL.TEXT_ENCODER.WIDTH,
            "text_dim": cfg.MODEL.TEXT_ENCODER.DIM,
            "omega": hp.OMEGA,
            "alphas": hp.SGDET_ALPHAS if relation.TASK == "sgdet" else hp.ALPHAS,
            "head_fraction": relation.HEAD_FRACTION,
            "space": PrototypeSpace.from_config(cfg) if hp.ON_PROTOTYPES else None,
        }

    def initialize(self, priors: Priors) -> None:
        self.text = PromptEncoder(priors.language.encoder, priors.statistics.vocabulary)
        self.is_tail.copy_(torch.from_numpy(priors.statistics.predicates.is_tail(self.head_fraction)))
        self.stale = True

    def _place(self, texts: Tensor) -> Tensor:
        return self.project(self.to_prototype(texts)) if self.space else texts

    def compute_vectors(self) -> Tensor:
        if self.text is None:  # a loaded model, whose saved vectors stand
            return self.vectors
        predicates = torch.arange(len(self.is_tail), device=self.is_tail.device)
        return self._place(
            torch.stack([self.text.encode_prompts(predicates, x) for x in self.tokens])
        )

    def forward(self, embeddings: Tensor) -> Tensor:
        visual = self.project(embeddings)
        levels = zip(self.class_vectors(), self.log_scales, strict=True)
        base, *others = (scaled_cosine(visual, vectors, scale) for vectors, scale in levels)
        for alpha, logits in zip(self.alphas, others, strict=True):
            base[:, 1:] += alpha * logits[:, 1:]  # the background is the base prompt's alone
        return base

    def forward_train(
        self, embeddings: Tensor, triplets: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        if self.text is None:
            raise RuntimeError("call sgg_d2.modeling.initialize on the model before training it")
        self.stale = True
        all_pairs = self.project(embeddings)
        # The samples to contrast span all processes, so that their number is no part of the recipe.
        all_labels = triplets[:, 2]
        related = all_labels > 0
        visual, triplets = gather_rows(all_pairs[related]), gather_rows(triplets[related])
        labels = triplets[:, 2]

        # One pass encodes every base prompt, and of the others only those of this batch's labels.
        samples = [labels > 0, self.is_tail[labels]]
        needed = torch.zeros(self.tokens.shape[:2], dtype=torch.bool, device=labels.device)
        needed[0] = True
        for level, chosen in enumerate(samples, start=1):
            needed[level, labels[chosen]] = True
        encoded = self._place(self.text.encode_prompts(needed.nonzero()[:, 1], self.tokens[needed]))
        vectors = encoded.new_zeros(self.vectors.shape).index_put((needed,), encoded)

        losses = self.space.losses(all_pairs, vectors[0], all_labels) if self.space else {}
        for level, chosen in enumerate(samples, start=1):
            scale = self.log_scales[level]
            loss = 0 * scale
            if chosen.any():
                prompts = vectors[level].index_select(0, labels[chosen])
                texts = self._place(self.text.encode_triplets(triplets[chosen]))
                loss = informative_loss(prompts, visual[chosen], texts, scale)
            losses[f"loss_{LEVELS[level]}"] = self.omega * loss
        return scaled_cosine(all_pairs, vectors[0], self.log_scales[0]), losses

"""Start from a trained model, on data with other classes and predicates."""

import logging
from dataclasses import dataclass
from typing import Any, Self

from detectron2.config import CfgNode
from torch import Tensor

from sgg_d2.checkpoint import read_checkpoint
from sgg_d2.checkpoint.by_name import matched_state
from sgg_d2.checkpoint.weights import has_detector
from sgg_d2.errors import InputError, abridged
from sgg_d2.labels import Vocabulary
from sgg_d2.modeling import SceneGraphRCNN, TimmBackbone
from sgg_d2.modeling.roi_heads import uses_box_head

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """The model to fine-tune: its tensors, its names and the settings that describe it."""

    source: str
    state: dict[str, Tensor]
    vocabulary: Vocabulary
    settings: dict[str, Any]

    @classmethod
    def read(cls, source: str) -> Self:
        content = read_checkpoint(source) if source else {}
        if "vocabulary" not in content:
            raise InputError(
                f"fine-tuning matches classes by name, and {source!r} has none. Start from a run's "
                "model folder, or from the bundle that `sgg-d2 convert` makes."
            )
        vocabulary = Vocabulary.of(**content["vocabulary"])
        return cls(source, content["model"], vocabulary, content["settings"])

    def lacks_detector(self, cfg: CfgNode, vocabulary: Vocabulary) -> bool:
        """Whether the task needs a detector for classes that are not just its own."""
        is_same = has_detector(self.state) and {*vocabulary.objects} == {*self.vocabulary.objects}
        return cfg.MODEL.RELATION_ON and uses_box_head(cfg) and not is_same

    def load_into(self, model: SceneGraphRCNN, cfg: CfgNode, vocabulary: Vocabulary) -> None:
        """Put in whatever fits. The rest of the model stays as it was initialised."""
        matched = matched_state(model, cfg, self.state, self.vocabulary, vocabulary)
        fresh = [name for name, _ in model.named_parameters() if name not in matched]
        is_pretrained = isinstance(model.backbone, TimmBackbone) and model.backbone.pretrained
        if not is_pretrained and any(name.startswith("backbone.") for name in fresh):
            raise InputError(
                f"{self.source} does not fit this config: it lacks {abridged(fresh, 3)}. Leave out "
                "--config, and the model's own settings are used."
            )
        model.load_state_dict(matched, strict=False)
        old, new = self.vocabulary.to_dict(), vocabulary.to_dict()
        unseen = [name for kind in new for name in new[kind] if name not in old[kind]]
        logger.info(
            "Fine-tuning %s. New names: %s. New layers: %s.",
            *(self.source, abridged(unseen) or "none", abridged(fresh, 3) or "none"),
        )

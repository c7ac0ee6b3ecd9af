"""The models. Importing this package registers them with detectron2."""

from sgg_d2.modeling.backbone import TimmBackbone
from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.context import CONTEXTS, Context, ContextOutput
from sgg_d2.modeling.debias import LOSSES, PredicateLoss
from sgg_d2.modeling.distributed import cross_entropy
from sgg_d2.modeling.heads import CLASSIFIERS, EMBEDDINGS, Classifier, Embedding
from sgg_d2.modeling.meta_arch import SceneGraphRCNN
from sgg_d2.modeling.priors import Priors, initialize
from sgg_d2.modeling.relation_head import RelationHead
from sgg_d2.modeling.roi_heads import SceneGraphROIHeads

__all__ = [
    "CLASSIFIERS",
    "CONTEXTS",
    "EMBEDDINGS",
    "LOSSES",
    "Classifier",
    "Context",
    "ContextOutput",
    "Embedding",
    "PredicateLoss",
    "Priors",
    "RelationBatch",
    "RelationHead",
    "SceneGraphRCNN",
    "SceneGraphROIHeads",
    "TimmBackbone",
    "cross_entropy",
    "initialize",
]

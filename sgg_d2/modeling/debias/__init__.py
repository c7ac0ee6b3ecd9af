"""What acts on any classifier's logits: the frequency bias, the predicate loss and GCL."""

from sgg_d2.modeling.debias.balance import Balance
from sgg_d2.modeling.debias.equalization import EqualizationV1, EqualizationV2
from sgg_d2.modeling.debias.frequency import FrequencyBias
from sgg_d2.modeling.debias.groups import GroupLearning
from sgg_d2.modeling.debias.losses import LOSSES, Focal, PredicateLoss, Reweighted
from sgg_d2.modeling.debias.sources import SourceOffsets

__all__ = [
    "LOSSES",
    "Balance",
    "EqualizationV1",
    "EqualizationV2",
    "Focal",
    "FrequencyBias",
    "GroupLearning",
    "PredicateLoss",
    "Reweighted",
    "SourceOffsets",
]

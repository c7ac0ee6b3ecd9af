"""What acts on any classifier's logits: the frequency bias and the predicate loss."""

from sgg_d2.modeling.debias.frequency import FrequencyBias
from sgg_d2.modeling.debias.losses import LOSSES, PredicateLoss

__all__ = ["LOSSES", "FrequencyBias", "PredicateLoss"]

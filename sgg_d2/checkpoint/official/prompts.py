"""HP's prompts, encoded once by the text encoder that its checkpoints hold."""

import re

import torch
from torch import Tensor

from sgg_d2.checkpoint.official.names import PREDICTOR
from sgg_d2.checkpoint.weights import RELATION_HEAD
from sgg_d2.labels import Vocabulary
from sgg_d2.modeling.heads.prompts import PromptEncoder
from sgg_d2.text.clip import ClipEncoder

_ENCODER = PREDICTOR + "text_encoder."
# The fixed embeddings around each prompt repeat rows of the encoder's table.
_SPENT = re.compile(r"\.(text_encoder\.|prompt_learner|logit_scale)")


def take_prompts(
    state: dict[str, Tensor], vocabulary: Vocabulary, encoder_name: str
) -> tuple[dict[str, Tensor], PromptEncoder]:
    """Remove HP's tensors from `state`. Return them under our names, and their encoder."""
    import open_clip

    config = open_clip.get_model_config(encoder_name)
    clip = open_clip.CLIP(**config)
    tower = {k.removeprefix(_ENCODER): v for k, v in state.items() if k.startswith(_ENCODER)}
    others = {
        k: v for k, v in clip.state_dict().items() if k.startswith(("visual.", "logit_scale"))
    }
    clip.load_state_dict(others | tower)
    encoder = ClipEncoder(clip, open_clip.get_tokenizer(encoder_name))
    text = PromptEncoder(encoder, vocabulary)
    # The release reads each prompt where the bare name's end token would have been.
    text.readouts = encoder.tokenize(vocabulary.predicates)[1]

    hardest = "_harder" if f"{PREDICTOR}prompt_learner_harder.ctx" in state else "_kl_harder"
    tokens = [state[f"{PREDICTOR}prompt_learner{level}.ctx"] for level in ("", "_kl", hardest)]
    base = state[f"{PREDICTOR}logit_scale"]
    shared = state.get(f"{PREDICTOR}logit_scale_image", base)  # by FIP and IIP
    for key in [key for key in state if _SPENT.search(key)]:
        del state[key]
    ours = {
        "tokens": torch.stack(tokens),
        "log_scales": torch.stack([base, shared, shared]),
    }
    return {f"{RELATION_HEAD}classifier.{name}": value for name, value in ours.items()}, text

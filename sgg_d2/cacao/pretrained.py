"""Load the frozen ViT and BERT: from safetensors, whole, and without running their code."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from torch import nn

from sgg_d2.errors import InputError, abridged


@contextmanager
def _loading(flag: str, name: str) -> Iterator[None]:
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # it would list the heads that we leave out
    try:
        yield
    except Exception as error:  # hubs, HTTP clients and safetensors each raise their own kinds
        raise InputError(
            f"could not load {flag} {name}: {error}\nName a model on huggingface.co, or a folder "
            "that `save_pretrained` wrote, with safetensors weights."
        ) from None
    finally:
        transformers.logging.set_verbosity(verbosity)


def _frozen(auto_class: Any, name: str, kinds: list[str], bf16: bool) -> Any:
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if config.model_type not in kinds:
        raise ValueError(f"its type is {config.model_type}, not {' or '.join(kinds)}.")
    model, report = auto_class.from_pretrained(
        name,
        use_safetensors=True,
        trust_remote_code=False,
        dtype=torch.float32,
        attn_implementation="sdpa",
        output_loading_info=True,
    )
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"it lacks the weights {abridged(missing, 3)}.")
    for module in model.modules():
        if bf16 and isinstance(module, nn.Linear):  # or autocast converts them at every step
            module.weight = nn.Parameter(module.weight.bfloat16())
    return model.eval().requires_grad_(False)


def load_vit(name: str, bf16: bool) -> tuple[Any, Any]:
    """Return the model and its image processor. With `bf16`, run it under autocast."""
    with _loading("--vit", name):
        model = _frozen(transformers.AutoModel, name, ["vit", "dinov2"], bf16)
        return model, transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)


def load_bert(name: str, bf16: bool) -> tuple[Any, Any]:
    """Return the masked language model and its tokenizer. With `bf16`, run it under autocast."""
    with _loading("--bert", name):
        model = _frozen(transformers.AutoModelForMaskedLM, name, ["bert"], bf16)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # what missing files silently give
            raise ValueError("it lacks its tokenizer's vocabulary.")
        return model, tokenizer

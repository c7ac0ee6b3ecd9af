"""Teach a loaded model names that it never trained on, where its parts read names as text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

import torch
from detectron2.config import CfgNode

from sgg_d2.checkpoint.bundle import text_readers
from sgg_d2.checkpoint.by_name import name_axes
from sgg_d2.engine.combinations import takes_new_predicates
from sgg_d2.engine.novel import with_predicates
from sgg_d2.errors import InputError, unknown_name
from sgg_d2.labels import BACKGROUND, Vocabulary, clean_name
from sgg_d2.modeling import SceneGraphRCNN
from sgg_d2.modeling.names import NameTable
from sgg_d2.text.encoder import TextEncoder
from sgg_d2.text.language import Language


@dataclass
class NamedModel:
    """A model with the names behind its indices, to which more can be added.

    Attributes:
        text_encoder: the open_clip name, or for BERT the Hugging Face one, if not the config's.
    """

    model: SceneGraphRCNN
    cfg: CfgNode
    vocabulary: Vocabulary
    text_encoder: str | None = None

    def _tables(self, kind: str) -> dict[str, NameTable]:
        modules = self.model.named_modules()
        return {
            f"{k}.vectors": x for k, x in modules if isinstance(x, NameTable) and x.kind == kind
        }

    @cached_property
    def open_kinds(self) -> set[str]:
        """Of "objects" and "predicates", those that it knows only by their names' vectors."""
        kinds = {kind for kind in ("objects", "predicates") if self._tables(kind)}
        for key, axes in name_axes(self.cfg).items() if kinds else []:
            kinds -= {kind for _, kind, _ in axes if key not in self._tables(kind)}
        return set() if text_readers(self.model) else kinds

    def _encoder(self, kind: str = "clip") -> TextEncoder:
        language = Language.from_config(self.cfg)
        if self.text_encoder:
            language = replace(language, clip_name=self.text_encoder, bert_name=self.text_encoder)
        return language.encoder(kind)

    def _refuse_unless(self, is_same_encoder: bool) -> None:
        if not is_same_encoder:  # a bundle keeps the encoder's name, but not which weights it had
            raise InputError(
                "this model was trained with another text encoder, so it would misread new names. "
                "Name that one with --text-encoder."
            )

    def _extend(self, kind: str, names: Sequence[str]) -> None:
        known, encoder = getattr(self.vocabulary, kind), self._encoder()
        for table in self._tables(kind).values():
            self._refuse_unless(table.ends_with(known[-1], encoder))
            table.extend(names, encoder)
        self.vocabulary = replace(self.vocabulary, **{kind: (*known, *names)})

    def class_indices(self, labels: Iterable[str]) -> torch.Tensor:
        labels = list(labels)
        if new := [x for x in dict.fromkeys(labels) if x not in self.vocabulary.object_index]:
            if "objects" not in self.open_kinds:
                raise unknown_name("label", new[0], self.vocabulary.objects)
            self._extend("objects", new)
            head = self.model.relation_head
            head.sampler = replace(head.sampler, num_classes=len(self.vocabulary.objects))
        return torch.tensor([self.vocabulary.object_index[x] for x in labels], dtype=torch.int64)

    def choose_predicates(self, names: Sequence[str]) -> tuple[str, ...]:
        """Score only these from now on, and return them after the background."""
        texts = list(map(clean_name, names)) if not isinstance(names, str) else []
        if not texts or not all(texts):
            raise InputError(f"predicates are a list of one or more names, not {names!r}.")
        chosen = tuple(dict.fromkeys([BACKGROUND, *texts]))
        if new := [name for name in chosen if name not in self.vocabulary.predicate_index]:
            if "predicates" in self.open_kinds:
                self._extend("predicates", new)
                self._borrow_counts()
            elif takes_new_predicates(self.cfg):
                self._prompt(replace(self.vocabulary, predicates=chosen))
            else:
                raise InputError(
                    f"{unknown_name('predicate', new[0], self.vocabulary.predicates[1:])} Free "
                    "text needs the ready model, or HP with fixed or unified prompts and no "
                    "frequency bias."
                )
        columns = [self.vocabulary.predicate_index[name] for name in chosen]
        self.model.relation_head.predicates = torch.tensor(columns, device=self.model.device)
        return chosen

    def _borrow_counts(self) -> None:
        """Take each new predicate to be as common as the known one whose name is most alike."""
        balance = self.model.relation_head.balance
        if known := len(balance.counts):
            vectors = next(iter(self._tables("predicates").values()))()
            balance.added = (vectors[known:] @ vectors[:known].T).argmax(dim=1).tolist()

    def _prompt(self, vocabulary: Vocabulary) -> None:
        hp = self.model.relation_head.classifier
        encoder = hp.prompts.encoder if hp.predicts_with_text else self._encoder(hp.language)
        self._refuse_unless(hp.was_trained_with(encoder, self.vocabulary))
        relation = self.cfg.MODEL.RELATION
        known = dict(zip(self.vocabulary.predicates[1:], relation.PREDICATE_COUNTS, strict=False))
        counts = [known.get(x, median(known.values())) for x in vocabulary.predicates[1:] if known]
        self.model, self.cfg = with_predicates(self.model, self.cfg, vocabulary, encoder, counts)
        self.vocabulary = vocabulary

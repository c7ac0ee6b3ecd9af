"""A whole run: encode the photos, tune the generator, and write the extra relations."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import torch

from sgg_d2.cacao.boosting import candidate_pairs, map_predicates
from sgg_d2.cacao.features import PhotoFeatures
from sgg_d2.cacao.loss import CLUSTERS_PER_PREDICATE, ClusterLoss, soft_targets
from sgg_d2.cacao.model import PredicateGenerator
from sgg_d2.cacao.pretrained import load_bert, load_vit
from sgg_d2.cacao.triplets import (
    Query,
    Triplet,
    annotated_triplets,
    read_caption_triplets,
    split_triplets,
)
from sgg_d2.cacao.tuning import STAGES, predict, train_stage
from sgg_d2.errors import InputError
from sgg_d2.formats.annotations import Annotations
from sgg_d2.formats.extra_relations import ExtraRelation, write_extra_relations
from sgg_d2.formats.folder import read_split
from sgg_d2.labels import ImageLabels
from sgg_d2.precision import use_bf16
from sgg_d2.statistics import TrainingStatistics


@dataclass(frozen=True)
class Options:
    """The flags of `sgg-d2 cacao`, with one number of `epochs` for each stage."""

    vit: str
    bert: str
    epochs: Sequence[int]
    grid: int | None
    clusters: int | None
    max_per_predicate: int
    favor_tail: bool
    precision: str
    seed: int


def generate(data: Path, captions: Path | None, output: Path, options: Options) -> None:
    """Write extra relations for a dataset folder's training split, and print how that went."""
    annotations, root = read_split(data, "train")
    queries: dict[Query, int] = {}
    query_of = [queries.setdefault(q, len(queries)) for *_, q in _candidates(annotations, root)]
    if not queries:
        raise InputError(
            f"{annotations.path}: there is nothing to add. CaCao labels only unannotated pairs "
            "of overlapping boxes with different labels."
        )
    triplets = (
        read_caption_triplets(captions) if captions else annotated_triplets(annotations, root)
    )
    train, val, test = split_triplets(triplets, options.max_per_predicate, options.seed)
    names = sorted({triplet.predicate for triplet in train})
    photos = [q.photo for q in [*queries, *(triplet.query for triplet in train + val + test)]]

    output.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=output.parent) as scratch:  # the system's folder may be in memory
        model = _build(photos, len(names), scratch, options)
        _tune(model, names, train, val, options)
        print(f"Test: {_accuracy(model, names, train, test)}", flush=True)
        predicted = np.array(predict(model, list(queries)))[query_of]

    targets = annotations.vocabulary.predicates[1:]
    mapped = map_predicates(predicted, model.embed(names), model.embed(targets), options.seed)
    relations = (
        ExtraRelation(image.image_id, *pair, targets[index])
        for (image, pair, _), index in zip(_candidates(annotations, root), mapped, strict=True)
    )
    write_extra_relations(relations, output)
    counts = TrainingStatistics(annotations.images, annotations.vocabulary).predicates
    tail = counts.is_tail()
    print(
        f"Wrote {len(mapped)} model-labelled relation(s) with {len(set(mapped))} predicate(s) to "
        f"{output}. Tail predicates make up {tail[mapped + 1].mean():.1%} of them, and "
        f"{counts.counts[tail].sum() / max(1, counts.counts.sum()):.1%} of the "
        f"{counts.counts.sum()} annotated ones."
    )


def _candidates(
    annotations: Annotations, root: Path
) -> Iterator[tuple[ImageLabels, tuple[int, int], Query]]:
    for image in annotations.images:
        photo = root / image.file_name
        names = [annotations.vocabulary.objects[index] for index in image.classes]
        for subject, object_ in candidate_pairs(image).tolist():
            yield image, (subject, object_), Query(photo, names[subject], names[object_])


def _build(
    photos: list[Path], outputs: int, scratch: IO[bytes], options: Options
) -> PredicateGenerator:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    bf16 = use_bf16(options.precision, device)
    vit, processor = load_vit(options.vit, bf16)
    bert, tokenizer = load_bert(options.bert, bf16)
    with torch.autocast(device.type, torch.bfloat16, bf16):
        features = PhotoFeatures(photos, vit.to(device), processor, options.grid, scratch)
    torch.manual_seed(options.seed)
    return PredicateGenerator(
        bert=bert, tokenizer=tokenizer, features=features, outputs=outputs, bf16=bf16
    ).to(device)


def _tune(
    model: PredicateGenerator,
    names: list[str],
    train: list[Triplet],
    val: list[Triplet],
    options: Options,
) -> None:
    index, device = {name: place for place, name in enumerate(names)}, model.bert.device
    labels = torch.tensor([index[triplet.predicate] for triplet in train], device=device)
    clusters = options.clusters or round(CLUSTERS_PER_PREDICATE * len(names))
    targets = soft_targets(model.embed(names), clusters, options.seed).to(device)
    loss = ClusterLoss(targets=targets, counts=labels.bincount(), favor_tail=options.favor_tail)
    print(f"Tuning on {len(train)} triplets with {len(names)} predicates.", flush=True)
    for stage, epochs in zip(STAGES, options.epochs, strict=True):
        train_stage(model, stage, [triplet.query for triplet in train], labels, loss, epochs)
        print(f"Validation after {stage}: {_accuracy(model, names, train, val)}", flush=True)


def _accuracy(
    model: PredicateGenerator, names: list[str], train: list[Triplet], held_out: list[Triplet]
) -> str:
    truth = np.array([triplet.predicate for triplet in held_out])
    right = np.array(names)[predict(model, [triplet.query for triplet in held_out])] == truth
    per_predicate = np.mean([right[truth == name].mean() for name in np.unique(truth)])
    [(commonest, _)] = Counter(triplet.predicate for triplet in train).most_common(1)
    return (
        f"{right.mean():.1%} of {len(truth)} held-out triplets right (always {commonest!r}: "
        f"{(truth == commonest).mean():.1%}); mean over predicates {per_predicate:.1%}."
    )

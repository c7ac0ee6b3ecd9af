"""Extra relations, and the generator that writes them. The tiny models are made here."""

import gzip
import json
import math
import random
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from sgg_d2.cacao.boosting import candidate_pairs, map_predicates
from sgg_d2.cacao.features import PhotoFeatures, pool_patches
from sgg_d2.cacao.loss import ClusterLoss, soft_targets
from sgg_d2.cacao.model import PredicateGenerator
from sgg_d2.cacao.pretrained import load_bert, load_vit
from sgg_d2.cacao.triplets import Query, Triplet, split_triplets
from sgg_d2.cacao.tuning import STAGES, predict, train_stage
from sgg_d2.cli import main
from sgg_d2.demo.scenes import PREDICATES, SHAPES
from sgg_d2.errors import InputError
from sgg_d2.formats.annotations import read_annotations
from sgg_d2.formats.extra_relations import with_extra_relations
from sgg_d2.labels import ImageLabels, Vocabulary

VOCABULARY = Vocabulary.of(["man", "hat", "horse"], ["on", "riding"])
ROW = {"image_id": 1, "subject": 0, "object": 2, "predicate": "riding"}


def labelled(image_id=1, boxes=((0, 0, 9, 9),) * 3, classes=(0, 1, 2), relations=((1, 0, 1),)):
    rows = np.array(relations, np.int64).reshape(-1, 3)
    boxes = np.array(boxes, float).reshape(-1, 4)
    return ImageLabels(image_id, "a.jpg", 99, 99, boxes, np.array(classes, np.int64), rows)


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("clean.jsonl", bytes),
        ("windows.jsonl", lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n")),
        ("blank-first.jsonl", lambda text: b"\xef\xbb\xbf\n" + text.rstrip()),
        ("packed.jsonl.gz", gzip.compress),
    ],
)
def test_extra_relations_are_appended_except_on_annotated_pairs(tmp_path, name, saved):
    images = [labelled(1), labelled("2", relations=[]), labelled(3, [], [], [])]
    annotated, reverse = {"subject": 1, "object": 0}, {"subject": 0, "object": 1}
    text = lines(ROW, ROW | {"image_id": 2}, ROW | annotated, ROW | reverse | {"image_id": "1"})
    (tmp_path / name).write_bytes(saved(text))

    merged = with_extra_relations(images, VOCABULARY, tmp_path / name)

    expected = [[[1, 0, 1], [0, 2, 2], [0, 1, 2]], [[0, 2, 2]], []]
    assert [image.relations.tolist() for image in merged] == expected
    assert len(images[0].relations) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines(ROW, ROW | {"image_id": 7}), "line 2: image 7 is not a training image"),
        (lines(ROW, ROW | {"object": 3}), "line 2: image 1 has no object 3"),
        (lines(ROW | {"subject": -1}), "line 1: image 1 has no object -1"),
        (lines(ROW | {"object": 0}), "line 1: object 0 is related to itself"),
        (lines(ROW | {"predicate": "ridin"}), "line 1: unknown .* Did you mean 'riding'"),
        (lines(ROW | {"predicate": "__background__"}), "line 1: unknown predicate"),
        (lines(ROW | {"subject": 0.5}), "line 1: Expected `int`"),
        (lines(ROW, ROW)[:-9], "line 2: .* must be a JSON object"),
        (lines(ROW).replace(b"riding", b"\xe8"), "line 1: "),
        (b"\n", "the file is empty"),
    ],
)
def test_a_faulty_extra_relation_is_named_by_its_line(tmp_path, text, message):
    (tmp_path / "extra.jsonl").write_bytes(text)
    with pytest.raises(InputError, match=message):
        with_extra_relations([labelled()], VOCABULARY, tmp_path / "extra.jsonl")


def test_cluster_mates_share_a_label_by_their_cosine():
    embeddings = torch.tensor([[1.0, 0.0], [0.8, 0.6], [-5.0, 0.1]])
    expected = torch.tensor([[1, 0.4, 0], [0.4, 1, 0], [0, 0, 1]])
    torch.testing.assert_close(soft_targets(embeddings, 2, seed=0), expected)


def test_the_loss_equals_its_formula():
    logits, labels = 3 * torch.randn(4, 6), [0, 5, 2, 2]
    targets, n = soft_targets(torch.rand(6, 8), 3, seed=0), [900, 200, 50, 9, 3, 1]
    total = 0.0
    for z, y in zip(logits.tolist(), labels, strict=True):
        scaled = [1 + (value - min(z)) / (max(z) - min(z)) for value in z]
        a = [9 * (scaled[j] / scaled[y]) * (n[y] / n[j]) for j in range(6)]
        denominator = sum(a[j] * math.exp(z[j]) for j in range(6))
        total -= sum(
            targets[y, k].item() * math.log(math.exp(z[k]) / denominator) for k in range(6)
        )

    loss = ClusterLoss(targets=targets, counts=torch.tensor(n))

    assert loss(logits, torch.tensor(labels)).item() == pytest.approx(total / 24, rel=1e-5)
    for extreme in (torch.zeros(4, 6), 1e4 * logits):
        assert loss(extreme, torch.tensor(labels)).isfinite()


def fitted_logits(labels, **options):
    """The best logits for one input that has all these labels."""
    logits, loss = torch.randn(1, 3, requires_grad=True), ClusterLoss(**options)
    optimizer = torch.optim.Adam([logits], 0.1)
    for _ in range(150):
        optimizer.zero_grad()
        loss(logits.expand(len(labels), -1), torch.tensor(labels)).backward()
        optimizer.step()
    return logits[0].detach()


def test_the_loss_lifts_a_labels_cluster_mate():
    targets = torch.tensor([[1, 0, 0.4], [0, 1, 0], [0.4, 0, 1]])
    logits = fitted_logits([0], targets=targets, counts=torch.ones(3))
    assert logits[0] > logits[2] > logits[1] + 2


@pytest.mark.parametrize(("favor_tail", "winner"), [(False, 0), (True, 1)])
def test_the_released_loss_gives_a_tie_to_the_common_predicate(favor_tail, winner):
    counts = torch.tensor([100, 10, 10])
    logits = fitted_logits([0, 1], targets=torch.eye(3), counts=counts, favor_tail=favor_tail)
    assert logits[winner] > logits[1 - winner] + 1


def test_only_unannotated_overlapping_pairs_of_different_labels_are_boosted():
    boxes = [(0, 0, 9, 9), (5, 5, 20, 20), (0, 0, 9, 9), (50, 50, 60, 60), (55, 55, 70, 70)]
    image = labelled(boxes=boxes, classes=[0, 1, 2, 0, 0], relations=[(1, 0, 1)])
    assert candidate_pairs(image).tolist() == [[0, 1], [1, 2], [2, 1]]
    assert candidate_pairs(labelled(1, [], [], [])).shape == (0, 2)


def test_a_prediction_becomes_one_of_its_three_nearest_predicates():
    sources, predicted = torch.eye(2), np.ones(5000, int)
    targets = torch.tensor([[9.0, 9.0], [1.0, 0.0], [0.0, 0.1], [1.0, 2.0]])
    shares = np.bincount(map_predicates(predicted, sources, targets, seed=0)) / 5000
    assert shares == pytest.approx([0.1, 0, 0.8, 0.1], abs=0.02) and shares[1] == 0
    assert not map_predicates(predicted, sources, targets[:1], seed=0).any()


def test_the_split_is_by_photo_and_caps_common_predicates():
    def triplets(subject, predicate):
        return [Triplet(Query(Path(f"{i}.jpg"), subject, "b"), predicate) for i in range(50)]

    parts = split_triplets(
        triplets("a", "on") + triplets("c", "on") + 2 * triplets("a", "in"), 60, 0
    )

    photos = [{triplet.query.photo for triplet in part} for part in parts]
    assert [len(part) for part in photos] == [40, 5, 5] and len(set().union(*photos)) == 50
    assert Counter(triplet.predicate for part in parts for triplet in part) == {"on": 60, "in": 50}


def test_pooling_averages_neighbouring_patches():
    tokens = torch.arange(-1.0, 16).view(1, 17, 1)
    assert pool_patches(tokens, 2).flatten().tolist() == [-1, 2.5, 4.5, 10.5, 12.5]
    assert pool_patches(tokens, 7) is tokens


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A folder with a tiny `vit` and a wider `bert`, both random."""
    root = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    vit = transformers.ViTConfig(hidden_size=16, image_size=16, patch_size=4, **sizes)
    transformers.ViTModel(vit, add_pooling_layer=False).save_pretrained(root / "vit")
    transformers.ViTImageProcessor(size=16).save_pretrained(root / "vit")
    words = ["[PAD]", *(f"[unused{i}]" for i in range(500)), "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    words += dict.fromkeys([*SHAPES, *" ".join(PREDICATES).split(), "just"])
    bert = transformers.BertConfig(
        vocab_size=len(words), hidden_size=32, initializer_range=0.2, **sizes
    )
    model = transformers.BertForMaskedLM(bert)
    attention = model.bert.encoder.layer[0].attention
    attention.self.query.weight.data.zero_()  # so that the mask hears every word, and loudly
    attention.output.dense.weight.data.mul_(10)
    model.save_pretrained(root / "bert")
    tokenizer = transformers.BertTokenizer({word: index for index, word in enumerate(words)})
    tokenizer.save_pretrained(root / "bert")
    return root


@pytest.fixture
def generator(models, data, tmp_path):
    """An untrained generator, and queries of several lengths."""
    photos = sorted((data / "images").iterdir())[:2]
    with (tmp_path / "scratch").open("w+b") as file:
        features = PhotoFeatures(photos, *load_vit(str(models / "vit"), False), None, file)
    bert, tokenizer = load_bert(str(models / "bert"), False)
    model = PredicateGenerator(
        bert=bert, tokenizer=tokenizer, features=features, outputs=9, bf16=False
    )
    names = ["ball " * 40, "cone", "ring [MASK]", "block"]
    return model.eval(), [Query(photo, name, "ball") for name in names for photo in photos[::-1]]


def test_the_mask_stands_between_subject_and_object(generator, models):
    model, queries = generator
    tokens, place = model.text(Query(queries[0].photo, "Ring cone", "ball"))
    words = load_bert(str(models / "bert"), False)[1].convert_ids_to_tokens(tokens)
    assert words == ["[CLS]", "ring", "cone", "[MASK]", "ball", "[SEP]"] and place == 3


def test_batched_queries_equal_single_ones(generator):
    model, queries = generator
    single = torch.cat([model([query]) for query in queries])
    torch.testing.assert_close(model(queries), single, atol=1e-4, rtol=1e-4)
    assert predict(model, queries) == single.argmax(dim=1).tolist()


def test_each_stage_trains_its_own_part_only(generator):
    model, queries = generator
    loss = ClusterLoss(targets=torch.eye(9), counts=torch.ones(9))
    for stage in STAGES:
        before = {name: value.clone() for name, value in model.state_dict().items()}
        train_stage(model, stage, queries, torch.arange(8), loss, epochs=1)
        changed = [
            name for name, value in model.state_dict().items() if (value != before[name]).any()
        ]
        assert {name.split(".")[0] for name in changed} == {stage}


@pytest.fixture
def cacao(models, data, tmp_path):
    """Run the command on a copy of the scenes whose other splits can't be read."""
    shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns("val_*", "test_*"))
    for split in ("val", "test"):
        (tmp_path / f"data/{split}.json").write_text("not JSON")

    def run(*flags):
        places = [f"--data={tmp_path / 'data'}", f"--output={tmp_path / 'out/extra.jsonl'}"]
        tiny = [f"--vit={models / 'vit'}", f"--bert={models / 'bert'}", "--epochs=1"]
        return main(["cacao", *places, *tiny, "--precision=fp32", *map(str, flags)])

    return run


def test_the_generator_learns_from_photo_and_labels(cacao, data, tmp_path, capsys):
    """One attention layer can't tell subject from object, so the rule to learn is symmetric."""

    def rule(bright, *names):
        return "behind" if bright else "just inside" if "ball" in names else "on"

    train, rng = read_annotations(data / "train.json"), random.Random(0)
    captions = []
    for image in train.images:
        bright = image.image_id % 3 == 0
        photo = Image.new("L", (image.width, image.height), 200 * bright + rng.randrange(30))
        photo.save(tmp_path / "data/images" / image.file_name)
        captions += [
            {"file_name": f"images/{image.file_name}", "subject": s, "object": o}
            | {"predicate": rule(bright, s, o).title()}
            for s in SHAPES
            for o in SHAPES
        ]
    (tmp_path / "data/captions.jsonl").write_bytes(lines(*captions))

    flags = ["--grid=1", "--epochs", 10, 2, 30]
    assert cacao("--triplets", tmp_path / "data/captions.jsonl", *flags) == 0

    right, majority = re.search(r"Test: (\S+)% .*: (\S+)%\)", capsys.readouterr().out).groups()
    assert float(right) > 90 > float(majority)
    merged = with_extra_relations(train.images, train.vocabulary, tmp_path / "out/extra.jsonl")
    hits = []
    for before, after in zip(train.images, merged, strict=True):
        known = len(before.relations)
        assert after.relations[known:, :2].tolist() == candidate_pairs(before).tolist()
        for *pair, predicate in after.triplets[known:]:
            expected = rule(after.image_id % 3 == 0, *(train.vocabulary.objects[c] for c in pair))
            hits.append(train.vocabulary.predicates[predicate] == expected.removeprefix("just "))
    assert 0.65 < np.mean(hits) < 0.95  # a fifth go to the second or third nearest


def test_a_run_repeats_with_its_seed_and_keeps_an_existing_output(cacao, tmp_path):
    output, flags = tmp_path / "out/extra.jsonl", ["--grid=2", "--precision=bf16"]
    assert cacao(*flags) == 0
    first = output.read_bytes()
    assert cacao(*flags, "--seed=1") == 2 and output.read_bytes() == first
    assert cacao(*flags, "--seed=1", "--overwrite") == 0 and output.read_bytes() != first
    assert cacao(*flags, "--overwrite") == 0 and output.read_bytes() == first
    assert list(output.parent.iterdir()) == [output]


@pytest.mark.parametrize("fault", ["pickle", "weight", "tokenizer", "type", "folder"])
def test_a_model_that_is_not_whole_is_refused(cacao, models, tmp_path, capsys, fault):
    bert = shutil.copytree(models / ("vit" if fault == "type" else "bert"), tmp_path / "bert")
    weights = load_file(file := bert / "model.safetensors")
    if fault == "pickle":
        torch.save(weights, bert / "pytorch_model.bin")
        file.unlink()
    elif fault == "weight":
        save_file({k: v for k, v in weights.items() if "cls." not in k}, bert / "cut")
        (bert / "cut").replace(file)
    elif fault == "tokenizer":
        (bert / "tokenizer.json").unlink()
    elif fault == "folder":
        shutil.rmtree(bert)
    assert cacao("--bert", bert) == 2
    assert "could not load --bert" in capsys.readouterr().err
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("photo", "message"),
    [("lost.png", "line 1: there is no photo"), ("data/images/train_0000.png", "1 photo(s)")],
)
def test_unusable_caption_triplets_are_refused(cacao, tmp_path, capsys, photo, message):
    row = {"file_name": photo, "subject": "ball", "predicate": "on", "object": "cone"}
    (tmp_path / "captions.jsonl").write_bytes(lines(row))
    assert cacao("--triplets", tmp_path / "captions.jsonl") == 2
    assert message in capsys.readouterr().err

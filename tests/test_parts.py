"""The relation head's parts, against hand-worked values and plain versions."""

import zipfile
from math import log

import pytest
import torch
from detectron2.structures import Boxes, Instances
from helpers import image_labels
from hypothesis import given
from hypothesis import strategies as st

from sgg_d2.errors import InputError
from sgg_d2.labels import Vocabulary
from sgg_d2.modeling import Priors, RelationBatch, initialize
from sgg_d2.modeling.debias import FrequencyBias
from sgg_d2.modeling.heads import PrototypeClassifier
from sgg_d2.modeling.heads.prototypes import PrototypeSpace
from sgg_d2.modeling.nms import late_nms, relation_nms
from sgg_d2.modeling.pairs import PairSampler, all_pairs
from sgg_d2.modeling.union import SpatialEncoder
from sgg_d2.statistics import TrainingStatistics
from sgg_d2.structures import SceneGraph
from sgg_d2.text.glove import glove_vectors
from sgg_d2.text.language import Language


def test_prototype_losses_equal_their_definitions():
    head = PrototypeClassifier(
        input_dim=4, num_predicates=6, word_dim=3, space=PrototypeSpace(dropout=0, k1=3, k2=2)
    )
    embeddings, labels = torch.randn(9, 4), torch.randint(6, (9,))
    points, prototypes = head.project(embeddings), head.compute_vectors()

    def nearest_others(point, own, k):
        distances = [
            (point - c.detach()).square().sum() for j, c in enumerate(prototypes) if j != own
        ]
        return sum(sorted(distances)[:k]) / k

    def mean_hinge(values):
        return torch.stack(values).relu().mean()

    cosine = torch.cosine_similarity
    rows = zip(points, labels, strict=True)
    expected = {
        "loss_e_euc": mean_hinge(
            [(r - prototypes[y]).square().sum() - nearest_others(r, y, 3) + 1 for r, y in rows]
        ),
        "loss_r_sim": sum(cosine(c[None], prototypes.detach()).norm() for c in prototypes) / 36,
        "loss_r_euc": mean_hinge([7 - nearest_others(c, i, 2) for i, c in enumerate(prototypes)]),
    }
    logits, losses = head.forward_train(embeddings, labels[:, None].expand(-1, 3))

    torch.testing.assert_close(losses, expected)
    torch.testing.assert_close(logits, cosine(points[:, None], prototypes, dim=2) / 0.07)
    for name in ("loss_r_sim", "loss_r_euc"):  # where the gradient is stopped matters too
        ours, plain = (
            torch.autograd.grad(x[name], head.words.weight, retain_graph=True)
            for x in (losses, expected)
        )
        torch.testing.assert_close(ours, plain)


def test_frequency_bias_counts_overlapping_pairs_as_background():
    boxes = [[0, 0, 9, 9], [5, 5, 20, 20], [50, 50, 60, 60]]
    image = image_labels(boxes, [0, 1, 1], [[0, 1, 1], [0, 1, 1], [0, 2, 2]])
    bias = FrequencyBias(2, 3)
    initialize(bias, Priors(TrainingStatistics([image], Vocabulary.of("ab", "pq")), Language()))
    logits = bias(torch.tensor([[0, 1], [1, 0]]))
    assert logits[0].tolist() == pytest.approx([log(0.401), log(0.401), log(0.201)])
    assert logits[1].tolist() == pytest.approx([log(1.001), log(0.001), log(0.001)], abs=1e-6)


@given(st.integers(0, 7), st.integers(1, 50), st.randoms())
def test_sampling_annotated_pairs(count, budget, rng):
    pairs = all_pairs(count, "cpu").tolist()
    relations = [
        [*rng.choice(pairs), rng.randint(1, 3)] for _ in range(rng.randint(0, 9) if pairs else 0)
    ]
    related = {(s, o) for s, o, _ in relations}
    rows = (
        PairSampler(budget, 0.25, 5)
        .on_annotations(torch.tensor(relations).long().view(-1, 3), count)
        .tolist()
    )

    foreground = [row for row in rows if row[2]]
    assert len({(s, o) for s, o, _ in rows}) == len(rows)
    assert all(row in relations for row in foreground)
    assert all(s != o and (s, o) not in related for s, o, p in rows if p == 0)
    assert len(foreground) == min(len(related), budget // 4)
    assert len(rows) == min(budget, len(foreground) + len(pairs) - len(related))


def test_sampling_detected_pairs():
    left, right, far = [0.0, 0, 10, 10], [20.0, 0, 30, 10], [50.0, 50, 60, 60]
    targets = Instances(
        (99, 99), gt_boxes=Boxes(torch.tensor([left, right])), gt_classes=torch.tensor([0, 1])
    )
    # Three subjects and two objects make six matching pairs; the last detection is background.
    detections = Instances(
        (99, 99),
        boxes=torch.tensor([left, left, left, right, right, far]),
        target_labels=torch.tensor([0, 0, 0, 1, 1, 2]),
    )
    rows = PairSampler(100, 0.25, 2).on_detections(torch.tensor([[0, 1, 7]]), targets, detections)
    matching = {(s, o) for s in (0, 1, 2) for o in (3, 4)}
    foreground = {(s, o) for s, o, p in rows.tolist() if p == 7}
    assert len(foreground) == 4 and foreground < matching
    background = {(s, o) for s, o, p in rows.tolist() if p == 0}
    assert background == set(map(tuple, all_pairs(5, "cpu").tolist())) - matching


def test_late_nms_gives_an_overlapped_box_its_second_class():
    probs = torch.tensor([[0.6, 0.3], [0.9, 0.1], [0.5, 0.2]])
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 0, 10, 10], [50, 50, 60, 60]])
    assert late_nms(probs, boxes[:, None].expand(-1, 2, -1), 0.5).tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("frame", "columns"),
    [("image", [[1, 2, 3], [2, 3, 4]]), ("union", [[0, 1, 2, 3, 4], [3, 4, 5, 6]])],
)
def test_masks_round_outwards_in_their_frame(frame, columns):
    boxes = torch.tensor([[15.0, 0, 25, 70], [25, 0, 35, 70]])
    batch = RelationBatch(
        [2], boxes, torch.full((2, 2), 70.0), torch.empty(2, 0), torch.empty(2, 0)
    )
    encoder = SpatialEncoder(channels=2, resolution=2, frame=frame, bn_momentum=0.1)
    masks = encoder.masks(batch, torch.tensor([[0, 1]]))[0]
    assert [mask[0].nonzero().flatten().tolist() for mask in masks] == columns


def test_relation_nms_makes_look_alike_pairs_differ():
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 0, 10, 10], [50, 50, 60, 60]])
    pairs, probs = (
        torch.tensor([[0, 2], [1, 2], [2, 0]]),
        torch.tensor([[0.6, 0.3], [0.9, 0.1], [0.7, 0.2]]),
    )
    assert relation_nms(probs, pairs, boxes, torch.tensor([4, 4, 5])).tolist() == [1, 0, 0]
    assert relation_nms(probs, pairs, boxes, torch.tensor([3, 4, 5])).tolist() == [0, 0, 0]


def test_dropping_an_object_keeps_the_other_relations_attached():
    instances = Instances((9, 9), pred_classes=torch.arange(3))
    names = Vocabulary.of(["hat", "man", "horse"], ["wearing", "riding"])
    graph = SceneGraph(
        instances,
        torch.tensor([[1, 0], [1, 2]]),
        torch.tensor([1, 2]),
        torch.ones(2),
        torch.ones(2, 3),
        names,
    )
    kept = graph.select_objects(torch.tensor([False, True, True]))
    assert kept.triples() == [("man", "riding", "horse")]
    assert len(graph) == 2


def test_glove_averages_predicates_and_takes_an_objects_longest_word(tmp_path):
    with zipfile.ZipFile(tmp_path / "glove.6B.zip", "w") as archive:
        archive.writestr("glove.6B.2d.txt", "on 1 0\nsitting 0 1\n")
    file = str(tmp_path / "glove.6B.zip")
    assert glove_vectors(["Sitting on"], 2, file, average=True).tolist() == [[0.5, 0.5]]
    assert glove_vectors(["sitting on"], 2, file, average=False).tolist() == [[0, 1]]
    with pytest.raises(InputError, match="GLOVE_FILE"):
        glove_vectors(["on"], 3, file, average=True)

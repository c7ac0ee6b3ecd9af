"""Each debiasing method against its formula, and for its purpose."""

from collections import Counter
from math import ceil, log, sqrt

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from helpers import image_labels
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from sgg_d2.data.resampling import BilevelResampling, few_shot
from sgg_d2.labels import IGNORED, Vocabulary
from sgg_d2.modeling import LOSSES, Priors, initialize
from sgg_d2.modeling.debias import (
    EqualizationV1,
    EqualizationV2,
    Focal,
    FrequencyBias,
    GroupLearning,
    Reweighted,
)
from sgg_d2.modeling.debias.losses import CrossEntropy
from sgg_d2.modeling.heads import LinearClassifier
from sgg_d2.modeling.pairs import PairSampler
from sgg_d2.settings import load_config
from sgg_d2.statistics import TrainingStatistics
from sgg_d2.text.language import Language

COUNTS = [400, 100, 20, 10, 4]  # of predicates 1 to 5; the first is the head
LABELS = torch.tensor([0, 0, 1, 1, 2, 3, 4, 5])
BOXES = [[0, 0, 9, 9]] * 4


def ready(module, counts=COUNTS):
    relations = [[0, 1, p] for p, count in enumerate(counts, start=1) for _ in range(count)]
    image = image_labels(BOXES[:2], [0, 1], relations)
    statistics = TrainingStatistics([image], Vocabulary.of("ab", "pqrst"))
    initialize(module, Priors(statistics, Language()))
    return module


def gradient(loss, logits, labels):
    logits = logits.clone().requires_grad_()
    return torch.autograd.grad(loss(logits, labels), logits)[0]


def bce(logit, target):
    return -(torch.sigmoid(logit) if target else 1 - torch.sigmoid(logit)).log()


def test_reweighting_is_the_class_balanced_loss():
    logits, loss = torch.randn(8, 6), ready(Reweighted(num_predicates=6, beta=0.99))
    weights = torch.tensor([0.01 / (1 - 0.99**n) for n in [2 * sum(COUNTS), *COUNTS]])
    torch.testing.assert_close(loss(logits, LABELS), F.cross_entropy(logits, LABELS, weights))
    assert loss.weights.sum().item() == pytest.approx(6)
    assert ready(loss, [3, 1, 0, 0, 0]).weights[2:].unique().numel() == 1  # none counts as one


def test_focal_is_its_formula_and_quietens_easy_samples():
    logits, loss = torch.randn(8, 6), Focal(gamma=2, alpha=0.25)
    probs = logits.softmax(dim=1)[range(8), LABELS]
    terms = [
        -(0.25 if y else 0.75) * (1 - p) ** 2 * p.log() for p, y in zip(probs, LABELS, strict=True)
    ]
    torch.testing.assert_close(loss(logits, LABELS), sum(terms) / 8)

    easy_and_hard, labels = torch.tensor([[0.0, 4], [4, 0]]), torch.tensor([1, 1])
    focal, plain = (gradient(x, easy_and_hard, labels)[:, 1] for x in (loss, CrossEntropy()))
    assert focal[0] / focal[1] < 0.01 * plain[0] / plain[1]
    certain = gradient(Focal(gamma=0.5, alpha=0.25), torch.tensor([[0.0, 99]]), labels[:1])
    assert certain.isfinite().all()


def test_eql_v1_spares_the_tail_from_the_foreground_but_not_from_the_background():
    logits = torch.randn(8, 6)
    loss = ready(EqualizationV1(num_predicates=6, offset=False, head_fraction=0.2))
    terms = [
        (1 - (y > 0) * (j > 1) * (j != y)) * bce(row[j], j == y)
        for row, y in zip(logits, LABELS.tolist(), strict=True)
        for j in range(1, 6)
    ]
    torch.testing.assert_close(loss(logits, LABELS), sum(terms) / 8)
    assert gradient(loss, logits, LABELS)[:, 5].sign().tolist() == [1, 1, 0, 0, 0, 0, 0, -1]
    torch.testing.assert_close(loss.probabilities(logits)[:, 1:], logits[:, 1:].sigmoid())

    by_share = EqualizationV1(num_predicates=6, offset=True, head_fraction=0.2, threshold=0.02)
    assert ready(by_share).is_rare.nonzero().flatten().tolist() == [4, 5]
    assert by_share.probabilities(torch.zeros(1, 6))[0, 1].item() == pytest.approx(0.001)


def test_eql_v1s_softmax_form_leaves_out_nine_tenths_of_the_rare_rivals():
    loss = ready(EqualizationV1(num_predicates=6, offset=True, head_fraction=0.2, softmax=True))
    gradients = gradient(loss, torch.zeros(4000, 6), torch.full((4000,), 2))
    assert (gradients != 0).float().mean(0).tolist() == pytest.approx(
        [1, 1, 1, 0.1, 0.1, 0.1], abs=0.02
    )
    rivals = (gradients != 0).sum(dim=1)
    torch.testing.assert_close(gradients[:, 2] * 4000, 1 / rivals - 1)


def test_eql_v2_follows_its_accumulators_step_by_step():
    loss = EqualizationV2(num_predicates=6, offset=False)
    positive, negative, ratios = torch.zeros(6), torch.zeros(6), torch.full((6,), 100.0)
    for _ in range(3):
        logits, expected = torch.randn(8, 6), 0
        for row, y in zip(logits, LABELS, strict=True):
            for j in range(6):
                q = torch.sigmoid(12 * (ratios[j] - 0.8)) if j else 1
                weight = 1 + 4 * (1 - q) if j == y else q
                expected += weight * bce(row[j], j == y) / 8
                (positive if j == y else negative)[j] += weight * abs(
                    row[j].sigmoid() - int(j == y)
                )
        ratios = positive / (negative + 1e-10)
        torch.testing.assert_close(loss(logits, LABELS), expected)

    saved = loss.state_dict()["gradients"].clone()
    torch.testing.assert_close(saved.float(), torch.stack([positive, negative]))
    loss.eval()(logits, LABELS)
    assert torch.equal(loss.gradients, saved)
    scores = logits.sigmoid()
    torch.testing.assert_close(loss.probabilities(logits)[:, 3], scores[:, 3] * (1 - scores[:, 0]))


def tail_recall(loss, gcl=False):
    """Train a linear classifier on overlapping classes; return its recall of the rarest three."""
    torch.manual_seed(0)
    classifier = LinearClassifier(input_dim=6, num_predicates=6)
    groups = ready(GroupLearning(classifier, None, 6, [1, 1, 3])) if gcl else torch.nn.Module()
    trained = torch.nn.ModuleList([classifier, ready(loss), groups])
    optimizer = torch.optim.Adam(trained.parameters(), lr=0.05)
    labels = torch.repeat_interleave(torch.tensor([1000, *COUNTS]))
    for _ in range(150):
        embeddings = torch.randn(len(labels), 6) + 1.5 * F.one_hot(labels)
        logits, triplets = classifier(embeddings), F.pad(labels[:, None], (2, 0))
        losses = (
            groups(logits, embeddings, triplets, None, loss) if gcl else {0: loss(logits, labels)}
        )
        optimizer.zero_grad()
        sum(losses.values()).backward()
        optimizer.step()
    labels = torch.tensor([3, 4, 5]).repeat(300)
    probs = loss.probabilities(classifier(torch.randn(900, 6) + 1.5 * F.one_hot(labels)))
    return (probs[:, 1:].argmax(dim=1) + 1 == labels).float().mean()


@pytest.mark.parametrize(
    "method",
    [
        lambda: tail_recall(Reweighted(num_predicates=6, beta=0.99999)),
        lambda: tail_recall(EqualizationV1(num_predicates=6, offset=True, head_fraction=0.4)),
        lambda: tail_recall(EqualizationV2(num_predicates=6, offset=True)),
        lambda: tail_recall(CrossEntropy(), gcl=True),
    ],
    ids=["reweighted", "eql_v1", "eql_v2", "gcl"],
)
def test_a_method_recalls_more_of_the_tail_than_cross_entropy(method):
    assert method() > tail_recall(CrossEntropy()) + 0.02


@pytest.fixture
def gcl():
    """Three classifiers, of predicates 1 and 2, 1 to 3, and all."""
    classifier = LinearClassifier(input_dim=3, num_predicates=6)
    return ready(GroupLearning(classifier, FrequencyBias(2, 6), 6, [2, 1, 2]))


def test_gcls_groups_are_the_released_ones_for_fifty_predicates_and_scale_to_others():
    classifier = LinearClassifier(input_dim=3, num_predicates=6)
    ends = [GroupLearning(classifier, None, n + 1, [4, 6, 9, 19, 12]).ends for n in (50, 100, 3)]
    assert ends == [[4, 10, 19, 38, 50], [8, 20, 38, 76, 100], [1, 2, 3]]


def test_gcl_assigns_samples_by_the_median_counts(gcl):
    labels = torch.arange(6).repeat(5000)
    assigned = gcl.assign(labels)
    shares = assigned.view(3, -1, 6).float().mean(dim=1)
    # The medians are 250, 100 and 20. A classifier that lacks a predicate gets all its samples.
    expected = [[1 / 3, 0.625, 1, 1, 1, 1], [1 / 3, 0.25, 1, 1, 1, 1], [1 / 3, 0.05, 0.2, 1, 1, 1]]
    torch.testing.assert_close(shares, torch.tensor(expected), atol=0.02, rtol=0)
    assert (assigned[:, labels == 0].sum(dim=0) == 1).all()
    assert (assigned[1:] <= assigned[:-1])[:, labels > 0].all()
    assert not gcl.assign(torch.tensor([0, 1, 3]).repeat(99))[2].any()
    assert gcl.assign(torch.zeros(4, dtype=torch.int64)).all()


def test_gcls_losses_are_their_formulas(gcl):
    embeddings, final, classes = torch.randn(8, 3), torch.randn(8, 6), torch.tensor([[0, 1]] * 8)
    assigned = torch.rand(3, 8) < 0.7
    gcl.assign = lambda labels: assigned
    gcl.experts[1].linear.reset_parameters()
    # Each table is renormalised over its classes. The boxes overlap, so the background counts 2.
    assert gcl.biases[0](classes)[0, 1].item() == pytest.approx(log(400 / 502 + 0.001))
    parts = zip(gcl.experts, gcl.biases, (3, 4), strict=True)
    logits = [*((expert(embeddings) + bias(classes))[:, :n] for expert, bias, n in parts), final]

    classification = distillation = 0
    for k, chosen in enumerate(assigned):
        own, labels = logits[k][chosen], LABELS[chosen]
        classification += F.cross_entropy(own, torch.where(labels < own.shape[1], labels, 0))
        for earlier in logits[:k]:
            size = earlier.shape[1]
            p, q = earlier[chosen, 1:].softmax(dim=1), own[:, 1:size].softmax(dim=1)
            weights = torch.tensor([1 if 0 < y < size else 0.1 for y in labels])
            distillation += (weights * (p * (p / q).log()).sum(dim=1)).mean()

    losses = gcl(final, embeddings, F.pad(LABELS[:, None], (2, 0)), classes, CrossEntropy())
    torch.testing.assert_close(list(losses.values()), [classification, distillation])


@given(st.floats(0, 1), st.integers(1, 4))
def test_background_sampling_and_foreground_replication(keep, repeat):
    sampler = PairSampler(100, 0.25, 5, background_keep=keep, foreground_repeat=repeat)
    rows = Counter(
        map(tuple, sampler.on_annotations(torch.tensor([[0, 1, 2], [3, 2, 1]]), 4).tolist())
    )
    assert (rows.pop((0, 1, 2)), rows.pop((3, 2, 1))) == (repeat, repeat)
    assert len(rows) == rows.total() == ceil(10 * keep)


def test_an_ignored_pair_is_never_drawn_unless_it_has_another_predicate():
    relations = torch.tensor([[0, 1, IGNORED], [1, 2, IGNORED], [1, 2, 3], [1, 2, IGNORED]])
    boxes, classes = torch.tensor([[0.0, 0, 5, 5], [9, 9, 15, 15], [20, 0, 30, 5]]), torch.arange(3)
    targets = Instances((99, 99), gt_boxes=Boxes(boxes), gt_classes=classes)
    detections = Instances((99, 99), boxes=boxes, target_labels=classes)
    sampler, expected = (
        PairSampler(99, 0.25, 3),
        [[0, 2, 0], [1, 0, 0], [1, 2, 3], [2, 0, 0], [2, 1, 0]],
    )
    for _ in range(9):
        assert sorted(sampler.on_annotations(relations, 3).tolist()) == expected
        assert sorted(sampler.on_detections(relations, targets, detections).tolist()) == expected


def long_tailed_images():
    """Predicate 1 is on 189 pairs, 2 on 10 and 3 on one."""
    common = [image_labels(BOXES, [0] * 4, [[0, 1, 1]])] * 178
    middle = [image_labels(BOXES, [0] * 4, [[0, 1, 1], [2, 3, 2], [2, 3, 2]])] * 10
    return [*common, *middle, image_labels(BOXES, [0] * 4, [[0, 1, 1], [1, 2, 3]])]


def test_bilevel_resampling_repeats_rare_images_and_thins_their_common_relations():
    def build(seed, **options):
        return BilevelResampling.of(
            long_tailed_images(), 5, seed, threshold=0.1, drop_rate=0.9, **options
        )

    repeats = np.array([build(seed).repeats for seed in range(200)])
    assert repeats.mean(axis=0) == pytest.approx([1, 1, sqrt(2), sqrt(20), 1], abs=0.1)
    assert set(repeats[:, 3]) == {4, 5}

    method, rng = build(0), np.random.default_rng(0)
    rare, common = ({"relations": torch.tensor(long_tailed_images()[i].relations)} for i in (-1, 0))
    assert method.image_repeats(np.array([1, 3])) == method.repeats[3]
    dropped = sum(method(rare, rng)["relations"][:, 2] == IGNORED for _ in range(2000)) / 2000
    assert dropped.tolist() == pytest.approx([0.9 * (1 - 1 / method.repeats[3]), 0], abs=0.03)
    assert all(method(common, rng)["relations"].tolist() == [[0, 1, 1]] for _ in range(50))
    released = build(0, as_background=True)
    assert {tuple(released(rare, rng)["relations"][:, 2].tolist()) for _ in range(99)} == {
        (3,),
        (1, 3),
    }


@given(st.integers(1, 12), st.integers(0, 99))
def test_few_shots_are_equal_in_number_and_the_other_relations_are_ignored(shots, seed):
    subset = few_shot(long_tailed_images(), [4, 3, 2, 1], shots, seed)
    statistics = TrainingStatistics(subset, Vocabulary.of("a", "pqrs"))
    assert statistics.summary()["unusable relations"] == 0
    assert statistics.predicates.counts.tolist() == [0, shots, min(shots, 10), 1, 0]
    assert all(image.relations[0, :2].tolist() == [0, 1] for image in subset)
    again = few_shot(long_tailed_images(), [4, 3, 2, 1], shots, seed)
    assert [x.relations.tolist() for x in again] == [x.relations.tolist() for x in subset]


def test_of_two_predicates_on_one_pair_the_rarer_gets_the_shot():
    image = image_labels(BOXES, [0] * 4, [[0, 1, 1], [0, 1, 2]])
    assert few_shot([image], [2, 1], 5, 0)[0].relations[:, 2].tolist() == [IGNORED, 2]


def test_args_reach_a_configurable_part():
    cfg = load_config("small/motifs+focal", ["MODEL.RELATION.LOSS.ARGS.GAMMA", "0.5"])
    assert LOSSES.build(cfg).gamma == 0.5

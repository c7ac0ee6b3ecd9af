"""HP against its appendix's Algorithms 1 and 2, on cases small enough to work by hand."""

from math import e, log, sqrt

import open_clip
import pytest
import torch
from detectron2.utils import comm
from helpers import image_labels

from sgg_d2.errors import InputError
from sgg_d2.labels import Vocabulary
from sgg_d2.modeling import Priors, initialize
from sgg_d2.modeling.distributed import mean_over_ranks
from sgg_d2.modeling.heads.hp import HierarchicalPrompts, informative_loss
from sgg_d2.modeling.heads.prompts import PromptEncoder
from sgg_d2.statistics import TrainingStatistics
from sgg_d2.text.clip import load_text_encoder
from sgg_d2.text.language import Language

VOCABULARY = Vocabulary.of(["man", "horse"], ["on", "riding", "in front of"])
X, Y = [1.0, 0.0], [0.0, 1.0]


def test_algorithm_1_by_hand():
    prompts, visual, texts = torch.tensor([X, Y]), torch.tensor([X, X]) * 5, torch.tensor([Y, X])
    # At scale 2, prompts x visual is [[2, 2], [0, 0]] and prompts x texts is [[0, 2], [2, 0]].
    prompt_to_visual = log(2)
    visual_to_prompt = (log(1 + e**-2) + log(1 + e**2)) / 2
    each_text_term = log(1 + e**2)
    expected = (prompt_to_visual + visual_to_prompt + 2 * each_text_term) / 4
    loss = informative_loss(prompts, visual, texts, torch.tensor(log(2)))
    assert loss.item() == pytest.approx(expected)


class HandText:
    """A text encoder that one can run in the head: a prompt is its first learned token."""

    def encode_prompts(self, predicates, learned):
        return learned[:, 0]

    def encode_triplets(self, triplets):
        return torch.tensor([X, Y])[triplets[:, 0]]


@pytest.fixture
def by_hand():
    """Predicate 1 is head, and 2 and 3 are tail. The levels' scales are 1, 2 and 3."""
    hp = HierarchicalPrompts(
        input_dim=2,
        num_predicates=4,
        token_dim=2,
        text_dim=2,
        omega=0.05,
        alphas=(0.2, 0.1),
        head_fraction=0.2,
    )
    with torch.no_grad():
        hp.project.weight.copy_(torch.eye(2))
        hp.tokens[:, :, 0] = torch.tensor([[Y, X, X, Y], [X, X, Y, Y], [X, Y, X, Y]])
        hp.log_scales.copy_(torch.tensor([1.0, 2.0, 3.0]).log())
    hp.is_tail[2:], hp.text = True, HandText()
    return hp


def test_algorithm_2_training_by_hand(by_hand):
    embeddings = torch.tensor([[1.0, 1.0], X, Y, Y])
    triplets = torch.tensor([[0, 0, 0], [0, 0, 1], [1, 0, 2], [1, 0, 3]])

    logits, losses = by_hand.forward_train(embeddings, triplets)

    # Only the base prompts give the training logits.
    assert logits.tolist()[1:] == [[0, 1, 1, 0], [1, 0, 0, 1], [1, 0, 0, 1]]
    assert logits[0].tolist() == pytest.approx([1 / sqrt(2)] * 4)
    # FIP sees the last three samples, whose prompts, embeddings and texts are all X, Y, Y.
    fip = (log(1 + 2 * e**-2) + 2 * log(2 + e**-2)) / 3
    # IIP sees the last two: prompts X, Y against Y, Y, which gives [[0, 0], [3, 3]] twice.
    iip = (log(2) + (log(1 + e**3) + log(1 + e**-3)) / 2) / 2
    assert losses["loss_fip"].item() == pytest.approx(0.05 * fip)
    assert losses["loss_iip"].item() == pytest.approx(0.05 * iip)


def test_two_ranks_give_the_losses_and_gradients_of_one(by_hand, monkeypatch):
    embeddings, triplets = (
        torch.randn(5, 2),
        torch.tensor([[0, 0, 1], [1, 0, 2], [0, 0, 3]] * 2)[:5],
    )

    def gradients(rows):
        loss = sum(by_hand.forward_train(embeddings[rows], triplets[rows])[1].values())
        return [loss.detach(), *torch.autograd.grad(loss, [by_hand.project.weight, by_hand.tokens])]

    whole, shares, ranks = gradients(slice(None)), [slice(0, 2), slice(2, 5)], []
    messages = {torch.float32: embeddings, torch.int64: triplets}  # the projection is the identity
    monkeypatch.setattr(comm, "get_world_size", lambda: 2)
    monkeypatch.setattr(comm, "get_rank", lambda: len(ranks))
    monkeypatch.setattr(comm, "all_gather", lambda rows: [messages[rows.dtype][s] for s in shares])
    for share in shares:
        ranks.append(gradients(share))
    torch.testing.assert_close([(a + b) / 2 for a, b in zip(*ranks, strict=True)], whole)


def test_ranks_with_unequal_rows_average_to_the_batchs_mean(monkeypatch):
    monkeypatch.setattr(comm, "get_world_size", lambda: 2)
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda count: count.fill_(4))
    ranks = [mean_over_ranks(torch.tensor(rows)) for rows in ([1.0, 2, 3], [10.0])]
    assert sum(ranks) / 2 == 4


def test_algorithm_2_ensemble_by_hand(by_hand):
    # Base [0, 1, 1, 0], FIP 2 x [1, 1, 0, 0] and IIP 3 x [1, 0, 1, 0]; the background gets no vote.
    assert by_hand.eval()(torch.tensor([X]))[0].tolist() == pytest.approx([0, 1.4, 1.3, 0])


def test_a_level_without_samples_has_no_loss(by_hand):
    _, losses = by_hand.forward_train(torch.tensor([X, Y]), torch.tensor([[0, 0, 0], [0, 0, 0]]))
    assert [loss.item() for loss in losses.values()] == [0, 0]


def test_prompts_and_triplets_equal_clips_own_encoding(tiny_clip):
    clip, tokenize = open_clip.create_model(tiny_clip).eval(), open_clip.get_tokenizer(tiny_clip)
    text = PromptEncoder(load_text_encoder(tiny_clip, "", "cpu"), VOCABULARY)
    # With the learned tokens set to two real words, a prompt is an ordinary sentence.
    words = clip.token_embedding(tokenize(["man horse"])[:, 1:3]).expand(2, -1, -1)
    expected = clip.encode_text(tokenize(["man on horse.", "man in front of horse."]))
    torch.testing.assert_close(text.encode_prompts(torch.tensor([1, 3]), words), expected)

    expected = clip.encode_text(tokenize(["man riding horse", "horse on man", "man riding horse"]))
    triplets = torch.tensor([[0, 1, 2], [1, 0, 1], [0, 1, 2]])
    torch.testing.assert_close(text.encode_triplets(triplets), expected)


def build(tiny_clip=None):
    hp = HierarchicalPrompts(
        input_dim=6,
        num_predicates=4,
        token_dim=16,
        text_dim=12,
        omega=0.05,
        alphas=(0.2, 0.1),
        head_fraction=0.2,
    )
    if tiny_clip:
        image = image_labels([[0, 0, 9, 9]] * 2, [0, 1], [[0, 1, 1], [0, 1, 1], [0, 1, 2]])
        initialize(hp, Priors(TrainingStatistics([image], VOCABULARY), Language(tiny_clip)))
    return hp


def test_each_level_trains_both_tokens_of_its_own_prompts_only(tiny_clip):
    hp = build(tiny_clip)
    triplets = torch.tensor([[0, 1, 0], [0, 1, 1], [0, 1, 2], [1, 0, 3]])
    logits, losses = hp.forward_train(torch.randn(4, 6), triplets)
    (torch.nn.functional.cross_entropy(logits, triplets[:, 2]) + sum(losses.values())).backward()
    trained = hp.tokens.grad.abs().sum(dim=3).gt(0)
    assert trained.all(dim=2).int().tolist() == [[1, 1, 1, 1], [0, 1, 1, 1], [0, 0, 1, 1]]
    assert torch.equal(trained.any(dim=2), trained.all(dim=2))


def test_saved_vectors_are_current_and_need_no_text_encoder(tiny_clip):
    hp, embeddings = build(tiny_clip), torch.randn(3, 6)
    before = hp(embeddings)
    hp.forward_train(embeddings, torch.tensor([[0, 1, 1]] * 3))[0][:, 1].sum().backward()
    torch.optim.SGD([hp.tokens], lr=1).step()

    loaded = build()
    loaded.load_state_dict(hp.state_dict())

    torch.testing.assert_close(loaded.vectors, hp.compute_vectors())
    torch.testing.assert_close(loaded(embeddings), hp(embeddings))
    assert not torch.allclose(before, loaded(embeddings))


def test_a_missing_text_encoder_is_an_error(tmp_path):
    with pytest.raises(InputError, match="could not load"):
        load_text_encoder("RN50-quickgelu", str(tmp_path / "absent.safetensors"), "cpu")

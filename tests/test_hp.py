"""HP against its appendix's Algorithms 1 and 2, on cases small enough to work by hand."""

from itertools import combinations
from math import e, log, sqrt

import open_clip
import pytest
import torch
from detectron2.utils import comm
from helpers import image_labels
from torch.nn import functional as F

from sgg_d2.errors import InputError
from sgg_d2.labels import Vocabulary
from sgg_d2.modeling import Priors, initialize
from sgg_d2.modeling.distributed import mean_over_ranks
from sgg_d2.modeling.gradients import GradientStatistics
from sgg_d2.modeling.heads.hfc import HierarchicalLinear
from sgg_d2.modeling.heads.hierarchy import Hierarchy
from sgg_d2.modeling.heads.hp import HierarchicalPrompts, informative_loss
from sgg_d2.modeling.heads.prompts import PromptEncoder
from sgg_d2.statistics import TrainingStatistics
from sgg_d2.text.bert import load_bert
from sgg_d2.text.clip import load_clip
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
    loss = informative_loss(prompts, torch.arange(2), [visual, texts], torch.tensor(log(2)))
    assert loss.item() == pytest.approx(expected)


class HandText:
    """A text encoder that one can run in the head: a prompt is its first learned token."""

    def encode_prompts(self, predicates, learned):
        return learned[:, 0]

    def encode_triplets(self, triplets):
        return torch.tensor([X, Y])[triplets[:, 0]]


def hierarchy(levels=("bp", "fip", "iip"), alphas=(0.2, 0.1)):
    return Hierarchy(levels=levels, num_predicates=4, omega=0.05, alphas=alphas, head_fraction=0.2)


def priors(clip="", bert=""):
    """Predicate 1 is head, and 2 and 3 are tail; 3 is the rarer."""
    image = image_labels([[0, 0, 9, 9]] * 2, [0, 1], [[0, 1, 1], [0, 1, 1], [0, 1, 2]])
    return Priors(TrainingStatistics([image], VOCABULARY), Language(clip, bert_name=bert))


@pytest.fixture
def by_hand():
    """The levels' scales are 1, 2 and 3."""
    hp = HierarchicalPrompts(
        input_dim=2, num_predicates=4, token_dim=2, text_dim=2, hierarchy=hierarchy()
    )
    with torch.no_grad():
        hp.project.weight.copy_(torch.eye(2))
        hp.tokens[:, :, 0] = torch.tensor([[Y, X, X, Y], [X, X, Y, Y], [X, Y, X, Y]])
        hp.log_scales.copy_(torch.tensor([1.0, 2.0, 3.0]).log())
    hp.hierarchy.initialize(priors())
    hp.text = HandText()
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
    text = PromptEncoder(load_clip(tiny_clip, "", "cpu"), VOCABULARY)
    # With the learned tokens set to two real words, a prompt is an ordinary sentence.
    words = clip.token_embedding(tokenize(["man horse"])[:, 1:3]).expand(2, -1, -1)
    expected = clip.encode_text(tokenize(["man on horse.", "man in front of horse."]))
    torch.testing.assert_close(text.encode_prompts(torch.tensor([1, 3]), words), expected)

    expected = clip.encode_text(tokenize(["man riding horse", "horse on man", "man riding horse"]))
    triplets = torch.tensor([[0, 1, 2], [1, 0, 1], [0, 1, 2]])
    torch.testing.assert_close(text.encode_triplets(triplets), expected)


def build(clip="", levels=("bp", "fip", "iip"), bert="", **options):
    hp = HierarchicalPrompts(
        input_dim=6,
        num_predicates=4,
        num_classes=2,
        token_dim=16,
        text_dim=16 if bert else 12,
        hierarchy=hierarchy(levels, (0.2, 0.1, 0.3)),
        language="bert" if bert else "clip",
        **options,
    )
    if clip or bert:
        initialize(hp, priors(clip, bert))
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
        load_clip("RN50-quickgelu", str(tmp_path / "absent.safetensors"), "cpu")
    with pytest.raises(InputError, match=r"MODEL\.BERT\.NAME"):
        load_bert(str(tmp_path), "cpu")


TRIPLETS = torch.tensor([[0, 1, 0], [0, 1, 1], [1, 1, 2], [1, 0, 3], [0, 1, 3]])
LEVELS = ("bp", "fip", "iip", "mgip")


def test_eq_16_has_each_sample_find_its_prompt_among_the_levels_classes(by_hand):
    by_hand.contrast, by_hand.text_loss = "classes", False
    losses = by_hand.forward_train(torch.tensor([X]), torch.tensor([[0, 0, 2]]))[1]
    # One sample leaves nothing to contrast. FIP's classes score [2, 0, 0], and IIP's [3, 0].
    assert losses["loss_fip"].item() == pytest.approx(0.05 * log(e**2 + 2) / 2)
    assert losses["loss_iip"].item() == pytest.approx(0.05 * log(1 + e**-3) / 2)


def test_the_visual_only_loss_averages_two_terms_and_reads_no_triplet(by_hand):
    by_hand.text_loss, by_hand.text.encode_triplets = False, None
    losses = by_hand.forward_train(torch.tensor([X, X]), torch.tensor([[0, 0, 1], [0, 0, 2]]))[1]
    expected = (log(2) + (log(1 + e**-2) + log(1 + e**2)) / 2) / 2
    assert losses["loss_fip"].item() == pytest.approx(0.05 * expected)


@pytest.mark.parametrize(
    "levels", [c for n in (1, 2, 3, 4) for c in combinations(LEVELS, n)], ids="+".join
)
def test_any_levels_train_their_own_classes_and_vote_with_their_own_weights(tiny_clip, levels):
    hp, embeddings = build(tiny_clip, levels[::-1], contrast="classes"), torch.randn(5, 6)
    logits, losses = hp.forward_train(embeddings, TRIPLETS)
    assert (logits is not None) == ("bp" in levels)
    assert set(losses) == {f"loss_{level}" for level in levels if level != "bp"}
    (sum(losses.values()) + (0 if logits is None else logits.sum())).backward()
    scopes = {"bp": [1, 1, 1, 1], "fip": [0, 1, 1, 1], "iip": [0, 0, 1, 1], "mgip": [0, 0, 0, 1]}
    assert hp.tokens.grad.flatten(2).any(dim=2).int().tolist() == [scopes[x] for x in levels]

    alphas = [1, *({"fip": 0.2, "iip": 0.1, "mgip": 0.3}[level] for level in levels[1:])]
    cosines = torch.cosine_similarity(hp.project(embeddings)[:, None, None], hp.class_vectors(), 3)
    expected = torch.einsum("l,plr->pr", torch.tensor(alphas).float(), cosines) / 0.07
    scores = hp(embeddings)
    torch.testing.assert_close(scores[:, 1:], expected[:, 1:])
    background = cosines[:, 0, 0] / 0.07 if "bp" in levels else torch.full((5,), -1e4)
    torch.testing.assert_close(scores[:, 0], background)


@pytest.mark.parametrize(
    ("levels", "alphas"),
    [([], [0, 0]), (["bp", "bp"], [0, 0]), (["tip"], [0, 0]), (LEVELS, [0, 0]), (["bp"], ["a"])],
)
def test_unfit_levels_and_weights_are_refused(levels, alphas):
    with pytest.raises(InputError, match=r"HP.s (LEVELS|ALPHAS)"):
        hierarchy(levels, alphas)


def test_rp_is_the_bare_name_and_learns_no_token(tiny_clip):
    hp = build(tiny_clip, bp_format="rp", ip_format="rp")
    clip, tokenize = open_clip.create_model(tiny_clip).eval(), open_clip.get_tokenizer(tiny_clip)
    names = clip.encode_text(tokenize(["background", "on", "riding", "in front of"]))
    torch.testing.assert_close(hp.class_vectors(), names.expand(3, -1, -1))
    assert hp.tokens.numel() == 0


def test_unified_tokens_are_class_specific_ones_that_are_all_alike(tiny_clip):
    unified = build(tiny_clip, bp_format="rp", class_specific=False)
    specific = build(tiny_clip, bp_format="rp")
    assert unified.tokens.shape == (2, 1, 2, 16)
    specific.tokens.data[:] = unified.tokens
    torch.testing.assert_close(unified.class_vectors(), specific.class_vectors())


def test_dtp_reads_each_pairs_own_triplets_and_edtp_equals_it(tiny_clip):
    dtp, edtp = (build(tiny_clip, ["bp"], bp_format=name) for name in ("dtp", "edtp"))
    edtp.project, embeddings, classes = dtp.project, torch.randn(5, 6), TRIPLETS[:, :2]
    clip, tokenize = open_clip.create_model(tiny_clip).eval(), open_clip.get_tokenizer(tiny_clip)
    names, predicates = VOCABULARY.objects, ["background", *VOCABULARY.predicates[1:]]
    expected = [
        torch.cosine_similarity(
            visual, clip.encode_text(tokenize([f"{names[s]} {p} {names[o]}" for p in predicates]))
        )
        for visual, (s, o) in zip(dtp.project(embeddings), classes, strict=True)
    ]
    scores = dtp.score(embeddings, classes)
    torch.testing.assert_close(scores, torch.stack(expected) / 0.07, atol=1e-4, rtol=0)
    torch.testing.assert_close(dtp.forward_train(embeddings, TRIPLETS)[0], scores)

    offline = build(levels=["bp"], bp_format="edtp")
    offline.load_state_dict(edtp.state_dict())
    for logits in (edtp.forward_train(embeddings, TRIPLETS)[0], offline.score(embeddings, classes)):
        torch.testing.assert_close(logits, scores, atol=0.01, rtol=0)  # the table is float16


def test_bert_prompts_equal_berts_own_cls_state_and_train_their_tokens(tiny_bert):
    from transformers import BertModel, BertTokenizer

    bert, tokenize = BertModel.from_pretrained(tiny_bert), BertTokenizer.from_pretrained(tiny_bert)
    hp = build(bert=tiny_bert)
    words = bert.get_input_embeddings()(torch.tensor(tokenize("man horse").input_ids[1:3]))
    prompts = hp.text.encode_prompts(torch.tensor([1, 3]), words.expand(2, -1, -1))
    for prompt, text in zip(prompts, ["man on horse.", "man in front of horse."], strict=True):
        states = bert(**tokenize(text, return_tensors="pt")).last_hidden_state[0]
        torch.testing.assert_close(prompt, states[0])
    words = Language(word_source="bert", bert_name=tiny_bert, centre=False)
    means = words.word_vectors(["on", "man in front of horse."], 16, are_predicates=True)
    torch.testing.assert_close(means[1], states[1:-1].mean(dim=0))

    hp.forward_train(torch.randn(5, 6), TRIPLETS)[0].sum().backward()
    assert hp.tokens.grad[0].any(dim=2).all()


def test_hfc_trains_each_layer_on_its_levels_samples_and_classes():
    hfc = HierarchicalLinear(input_dim=6, num_predicates=4, hierarchy=hierarchy())
    initialize(hfc, priors())
    embeddings, labels = torch.randn(5, 6), TRIPLETS[:, 2]
    torch.testing.assert_close(hfc(embeddings), hfc.layers[0](embeddings))  # no noise in the votes
    for layer in hfc.layers:
        layer.reset_parameters()
    base, fip, iip = (layer(embeddings) for layer in hfc.layers)

    logits, losses = hfc.forward_train(embeddings, TRIPLETS)

    expected = {
        "loss_fip": 0.05 * F.cross_entropy(fip[1:, 1:], labels[1:] - 1),
        "loss_iip": 0.05 * F.cross_entropy(iip[2:, 2:], labels[2:] - 2),
    }
    torch.testing.assert_close([logits, losses], [base, expected])
    torch.testing.assert_close(hfc(embeddings)[:, 1:], (base + 0.2 * fip + 0.1 * iip)[:, 1:])


def test_a_tail_classs_gradient_ratio_rises_from_bp_to_fip_to_iip(tiny_clip):
    hp = build(tiny_clip)
    statistics, optimizer = GradientStatistics(hp, 4), torch.optim.SGD(hp.parameters(), lr=1e-4)
    triplets = F.pad(torch.tensor([0] * 150 + [1] * 40 + [2] * 6 + [3] * 4)[:, None], (2, 0))
    labels = triplets[:, 2]
    for _ in range(20):
        embeddings = torch.randn(200, 6) + F.one_hot(labels, 6)
        logits, losses = hp.forward_train(embeddings, triplets)
        loss = F.cross_entropy(logits, labels)
        statistics.add_base(loss, logits, logits.softmax(dim=1), labels)
        statistics.add_informative(hp, embeddings, triplets)
        optimizer.zero_grad()
        (loss + sum(losses.values())).backward()
        optimizer.step()

    torch.testing.assert_close(hp.state_dict()["vectors"], hp.compute_vectors(), atol=1e-6, rtol=0)
    report = statistics.report(priors().classes, 0.2)
    assert (report["predicates"], report["head_predicates"]) == (
        list(VOCABULARY.predicates[1:]),
        ["on"],
    )
    bp, fip, iip = (report["levels"][level]["ratio"] for level in ("bp", "fip", "iip"))
    assert bp[0] < fip[0] and iip[0] is None
    assert bp[1] < fip[1] < iip[1] and bp[2] < fip[2] < iip[2]


def test_gradient_statistics_are_eq_4s_sums():
    probs, labels = torch.tensor([[0.5, 0.25, 0.25], [0.1, 0.6, 0.3]]), torch.tensor([0, 1])
    statistics, logits = GradientStatistics(None, 3), probs.log().requires_grad_()
    statistics.add_base(F.cross_entropy(logits, labels), logits, probs, labels)
    expected = [[0.5, 0.4, 0], [0.1, 0.25, 0.55], [0.5, 0.6, 0], [1, 1, 0]]
    torch.testing.assert_close(statistics.sums[0].float(), torch.tensor(expected))

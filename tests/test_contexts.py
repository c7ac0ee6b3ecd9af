"""GPS-Net, SHA and the ablations of the pair's features, against plain versions."""

from dataclasses import replace

import pytest
import torch
from detectron2.layers import ROIAlign, ShapeSpec
from torch import nn
from torch.nn import functional as F

from sgg_d2.modeling import ContextOutput, RelationBatch
from sgg_d2.modeling.context import GPSNetContext
from sgg_d2.modeling.context.sha import HybridEncoder
from sgg_d2.modeling.geometry import pair_geometry
from sgg_d2.modeling.heads import AdditiveEmbedding, PENetEmbedding, PrototypeClassifier
from sgg_d2.modeling.heads.prototypes import PrototypeSpace
from sgg_d2.modeling.union import UnionFeatures
from sgg_d2.settings import load_config

# Object 2 is never a subject, and the second image starts at object 3.
PAIRS = torch.tensor([[0, 1], [0, 2], [1, 0], [3, 4], [4, 3]])


@pytest.fixture
def batch():
    corners, labels = 40 * torch.rand(5, 2), torch.tensor([0, 1, 2, 1, 0])
    return RelationBatch(
        counts=[3, 2],
        boxes=torch.cat([corners, corners + 20], dim=1),
        extents=torch.full((5, 2), 64.0),
        features=torch.randn(5, 6),
        class_probs=F.one_hot(labels, 4).float(),
        given_labels=labels,
        pairs=PAIRS,
        pool_unions=lambda batch: (
            (x, batch.features[x].prod(dim=1)) for x in batch.pairs.split(2)
        ),
    )


def test_gpsnet_passes_messages_along_its_pairs_in_both_directions(batch):
    sizes = {"input_dim": 6, "num_classes": 3, "word_dim": 4, "hidden_dim": 8}
    net = GPSNetContext(**sizes, bn_momentum=0.1, predicts_labels=False).eval()
    words, reduced = net.label_words(batch.given_labels), net.reduce_inputs(net.inputs(batch))
    a, geometry = torch.cat([words, batch.features, reduced], dim=1), pair_geometry(batch, PAIRS)
    r = {
        (i, j): net.reduce_union(batch.features[i] * batch.features[j])
        + net.join(torch.cat([net.roles(a[i])[:8], net.roles(a[j])[8:]]) * net.geometry(code))
        for (i, j), code in zip(PAIRS.tolist(), geometry, strict=True)
    }
    n = net.nodes(a)
    for carry in net.carry:
        weights = torch.zeros(5, 5)
        for i, j in r:
            joint = net.subjects(n[i]) * net.objects(n[j]) * net.edges(r[i, j])
            weights[i, j] = net.attend(joint).mean().exp()
        attention, v = F.normalize(weights, p=1, dim=1), net.values(n)
        messages = net.message(torch.cat([attention @ v, attention.T @ v], dim=1))
        n = net.update(messages * torch.tensor([1, 1, 0, 1, 1])[:, None] + carry(n))

    output = net(batch)
    torch.testing.assert_close(
        [output.features, output.pair_features], [n, torch.stack([*r.values()])]
    )
    torch.testing.assert_close(net(replace(batch, pairs=PAIRS[[0, 0, 1, 2, 3, 4]])).features, n)
    assert net(replace(batch, given_labels=None)).labels.tolist() == [0, 1, 2, 1, 0]

    embedding = AdditiveEmbedding(context_dim=32, hidden_dim=8, union_dim=32)
    roles, f = (
        embedding.roles(n),
        embedding(embedding.prepare(output, batch), PAIRS, output.pair_features),
    )
    torch.testing.assert_close(
        f[1], r[0, 2] + embedding.join(torch.cat([roles[0, :8], roles[2, 8:]]))
    )


def test_sha_sums_self_and_cross_attention_within_each_image(batch):
    encoder, words = HybridEncoder([6, 3], dim=8, layers=2, heads=2, dropout=0), torch.randn(5, 3)

    def attend(block, queries, source):
        """A post-norm layer, written out."""
        weights, biases = (
            block.attention.in_proj_weight.chunk(3),
            block.attention.in_proj_bias.chunk(3),
        )
        q, k, v = (
            F.linear(*x).view(-1, 2, 4).transpose(0, 1)
            for x in zip((queries, source, source), weights, biases, strict=True)
        )
        read = ((q @ k.mT / 2).softmax(dim=2) @ v).transpose(0, 1).flatten(1)
        states = block.norms[0](queries + block.attention.out_proj(read))
        return block.norms[1](states + block.feed_forward(states))

    expected = []
    for rows in (slice(0, 3), slice(3, 5)):
        v, t = encoder.project[0](batch.features[rows]), encoder.project[1](words[rows])
        for a, b, c, d in (encoder.blocks[:4], encoder.blocks[4:]):
            v, t = attend(a, v, v) + attend(b, v, t), attend(c, t, t) + attend(d, t, v)
        expected.append(v + t)
    torch.testing.assert_close(encoder(batch.features, words, batch), torch.cat(expected))


@pytest.mark.parametrize(("options", "is_a_sum"), [("", False), ("+late_spatial", True)])
def test_late_spatial_fusion_adds_geometry_that_the_picture_cannot_change(batch, options, is_a_sum):
    cfg = load_config(f"small/motifs{options}")
    pooled = ShapeSpec(channels=4, height=4, width=4)
    union = UnionFeatures(cfg, [ROIAlign(4, 0.25, 2)], pooled).eval()
    # Pairs 0 and 2 share their union box, so they differ only in their masks.
    first, second = (next(union.chunks([torch.randn(2, 4, 16, 16)], batch))[1] for _ in range(2))
    assert not torch.allclose(first[0], first[2]) and not torch.allclose(first, second)
    assert torch.allclose(first[0] - first[2], second[0] - second[2], atol=1e-5) == is_a_sum


@pytest.mark.parametrize(
    ("fusion", "expected"),
    [
        ("hybrid", [0, -25]),
        ("sum", [4, -1]),
        ("difference", [2, -5]),
        ("product", [3, -6]),
        ("concat", [3, -3, 1, 2]),
    ],
)
def test_penets_fusions(fusion, expected):
    sizes = {"context_dim": 2, "union_dim": 2, "num_classes": 2, "word_dim": 2, "dim": 2}
    embedding = PENetEmbedding(**sizes, dropout=0, fusion=fusion).eval()
    assert isinstance(embedding.join, nn.Linear) == (fusion == "concat")
    fused = []
    embedding.join.register_forward_pre_hook(lambda _, inputs: fused.append(inputs[0]))
    entities = [torch.tensor([[3.0, -3]]), torch.tensor([[1.0, 2]])]
    embedding(entities, torch.tensor([[0, 0]]), torch.randn(1, 2))
    assert fused[0].tolist() == [expected]


def test_penet_without_instance_content_keeps_its_residual_blocks(batch):
    sizes = {"context_dim": 6, "union_dim": 2, "num_classes": 3, "word_dim": 2, "dim": 4}
    net = PENetEmbedding(**sizes, dropout=0, fusion="sum", instance_content=False)

    def block(update, x):
        return update.norm(x + update.residual(x))

    words = net.words(batch.given_labels[PAIRS])
    s, o = (block(net.updates[role], net.prototypes[role](words[:, role])) for role in (0, 1))
    prepared = net.prepare(ContextOutput(batch.features, batch.given_labels), batch)
    torch.testing.assert_close(net(prepared, PAIRS, None), block(net.update_pair, s + o))


def test_without_the_cosine_loss_prototypes_train_and_score_by_distance():
    space = PrototypeSpace(dropout=0, losses=["e_euc", "r_euc"])
    head = PrototypeClassifier(input_dim=4, num_predicates=6, word_dim=3, space=space)
    embeddings = torch.randn(9, 4)
    logits, losses = head.forward_train(embeddings, torch.randint(6, (9, 3)))
    assert logits is None and set(losses) == {"loss_e_euc", "loss_r_euc"}
    distances = torch.cdist(head.project(embeddings), head.compute_vectors())
    torch.testing.assert_close(head(embeddings), -distances.square())

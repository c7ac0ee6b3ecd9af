"""Neural Motifs (Zellers et al., 2018): LSTMs over the objects, read from right to left."""

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from sgg_d2.modeling.batch import RelationBatch
from sgg_d2.modeling.context.base import (
    CONTEXTS,
    Context,
    ContextOutput,
    ObjectInputs,
    recurrent_options,
)
from sgg_d2.modeling.layers import BoxEncoder, ObjectEmbedding, RunningMean
from sgg_d2.precision import in_float32


class BiLSTM(nn.Module):
    """A bidirectional LSTM within each image, projected back to one direction's width."""

    def __init__(self, input_dim: int, hidden_dim: int):
        super().__init__()
        self.lstm = nn.LSTM(input_dim, hidden_dim, bidirectional=True)
        self.project = nn.Linear(2 * hidden_dim, hidden_dim)

    @in_float32  # autocast would run cuDNN's LSTM in float16, which needs loss scaling
    def forward(self, rows: Tensor, batch: RelationBatch) -> Tensor:
        steps = batch.pad(rows).transpose(0, 1)
        if len(batch.counts) == 1:
            states, _ = self.lstm(steps)
        else:
            packed = pack_padded_sequence(steps, batch.lengths, enforce_sorted=False)
            states, _ = pad_packed_sequence(self.lstm(packed)[0])
        return self.project(batch.unpad(states.transpose(0, 1)))


class LabelDecoder(nn.Module):
    """A highway LSTM that labels the objects in turn, each time reading the previous label."""

    def __init__(self, input_dim: int, num_classes: int, word_dim: int, dim: int, dropout: float):
        super().__init__()
        self.num_classes, self.dropout = num_classes, dropout
        # The background is never a label, so its row serves as the start token.
        self.words = ObjectEmbedding(num_classes, word_dim)
        # Blocks: input, forget, candidate, output, highway gate, and the carried input.
        self.from_input = nn.Linear(input_dim, 6 * dim)
        self.from_word = nn.Linear(word_dim, 6 * dim, bias=False)
        self.from_state = nn.Linear(dim, 5 * dim)
        self.classify = nn.Linear(dim, num_classes + 1)

    def forward(self, inputs: Tensor, targets: Tensor | None) -> tuple[Tensor, Tensor]:
        """Turn padded (B, L, D) inputs into (B, L, C + 1) logits and (B, L) labels.

        The (B, L) `targets`, where they are foreground, replace the predicted labels.
        """
        if targets is None:
            targets = inputs.new_full(inputs.shape[:2], self.num_classes, dtype=torch.int64)
        ones = inputs.new_ones(inputs.shape[0], self.from_state.in_features)
        return _decode(
            self.from_input(inputs),
            self.from_word(self.words.weight),
            (self.from_state.weight, self.from_state.bias),
            (self.classify.weight, self.classify.bias),
            F.dropout(ones, self.dropout, self.training),  # one mask a sequence
            targets,
        )


@torch.jit.script_if_tracing  # a trace would fix the number of steps
def _decode(
    inputs: Tensor,
    from_label: Tensor,
    from_state: tuple[Tensor, Tensor],
    classify: tuple[Tensor, Tensor],
    keep: Tensor,
    targets: Tensor,
) -> tuple[Tensor, Tensor]:
    """Run :class:`LabelDecoder`'s steps. Its linear layers come as their weights and biases."""
    background, width = from_label.shape[0] - 1, from_state[0].shape[0]
    state, memory = torch.zeros_like(keep), torch.zeros_like(keep)
    label = torch.full([targets.shape[0]], background, dtype=torch.int64, device=targets.device)
    all_logits, labels = [], []
    for step, projected in enumerate(inputs.split(1, dim=1)):
        blocks = projected[:, 0] + from_label[label]
        gates = blocks[:, :width] + F.linear(state, from_state[0], from_state[1])
        enter, forget, candidate, leave, highway = gates.chunk(5, dim=1)
        memory = enter.sigmoid() * candidate.tanh() + forget.sigmoid() * memory
        share = highway.sigmoid()
        state = keep * (share * leave.sigmoid() * memory.tanh() + (1 - share) * blocks[:, width:])
        logits = F.linear(state, classify[0], classify[1])
        target = targets[:, step]
        label = torch.where(target == background, logits[:, :-1].argmax(dim=1), target)
        all_logits.append(logits)
        labels.append(label)
    return torch.stack(all_logits, dim=1), torch.stack(labels, dim=1)


@CONTEXTS.register("motifs")
class MotifsContext(Context):
    @configurable
    def __init__(
        self,
        *,
        input_dim: int,
        num_classes: int,
        word_dim: int,
        hidden_dim: int,
        bn_momentum: float,
        predicts_labels: bool,
        dropout: float,
        counterfactual: bool = False,
    ):
        super().__init__()
        self.output_dim = hidden_dim
        self.inputs = ObjectInputs(input_dim, num_classes, word_dim, BoxEncoder(bn_momentum))
        self.object_lstm = BiLSTM(self.inputs.output_dim, hidden_dim)
        if predicts_labels:
            decoder_dim = self.inputs.output_dim + hidden_dim
            self.decoder = LabelDecoder(decoder_dim, num_classes, word_dim, hidden_dim, dropout)
        self.edge_words = ObjectEmbedding(num_classes, word_dim)
        self.edge_lstm = BiLSTM(word_dim + input_dim + hidden_dim, hidden_dim)
        self.mean_content = RunningMean(word_dim + input_dim) if counterfactual else None

    @classmethod
    def from_config(cls, cfg: CfgNode, input_dim: int) -> dict:
        return super().from_config(cfg, input_dim) | recurrent_options(cfg)

    def forward(self, batch: RelationBatch) -> ContextOutput:
        order = (batch.boxes[:, 0] + batch.boxes[:, 2]).argsort(descending=True, stable=True)
        order = order[batch.image_index[order].argsort(stable=True)]
        restore = order.argsort()

        inputs = self.inputs(batch)[order]
        context = self.object_lstm(inputs, batch)
        logits, labels = None, batch.given_labels
        if labels is None:
            targets = batch.target_labels
            decoded = self.decoder(
                batch.pad(torch.cat([inputs, context], dim=1)),
                None if targets is None else batch.pad(targets[order]),
            )
            logits, labels = (batch.unpad(padded)[restore] for padded in decoded)
            if targets is None:
                labels = batch.decide_labels(logits)

        def edges(content: Tensor) -> Tensor:
            return self.edge_lstm(torch.cat([content[order], context], dim=1), batch)[restore]

        content = torch.cat([self.edge_words(labels), batch.features], dim=1)
        imagined = self.mean_content.imagine(content, edges) if self.mean_content else None
        return ContextOutput(edges(content), labels, logits, counterfactual=imagined)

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
        lengths = torch.tensor(batch.counts).clamp(min=1)
        packed = pack_padded_sequence(batch.pad(rows), lengths, True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        return self.project(batch.unpad(states))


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
        state = memory = inputs.new_zeros(len(inputs), self.from_state.in_features)
        keep = F.dropout(torch.ones_like(state), self.dropout, self.training)  # one mask a sequence
        label = torch.full((len(inputs),), self.num_classes, device=inputs.device)
        from_label = self.from_word(self.words.weight)
        all_logits, labels = [], []
        for step, projected in enumerate(self.from_input(inputs).unbind(dim=1)):
            state, memory, logits = self.cell(projected + from_label[label], state, memory, keep)
            label = logits[:, :-1].argmax(dim=1)
            if targets is not None:
                label = torch.where(targets[:, step] == self.num_classes, label, targets[:, step])
            all_logits.append(logits)
            labels.append(label)
        return torch.stack(all_logits, dim=1), torch.stack(labels, dim=1)

    def cell(
        self, blocks: Tensor, state: Tensor, memory: Tensor, keep: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the next state and memory, and the logits."""
        gates, carried = blocks.split(self.from_state.out_features, dim=1)
        gates = gates + self.from_state(state)
        enter, forget, _, leave, highway = gates.sigmoid().chunk(5, dim=1)
        memory = enter * gates.chunk(5, dim=1)[2].tanh() + forget * memory
        state = keep * (highway * leave * memory.tanh() + (1 - highway) * carried)
        return state, memory, self.classify(state)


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

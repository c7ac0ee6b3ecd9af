"""Where each of the released checkpoints' tensors goes. Class order is left to `layout`."""

import re
from collections.abc import Callable

from sgg_d2.checkpoint.weights import RELATION_HEAD

# (pattern, replacement), each applied in turn to what the earlier ones left.
Rules = list[tuple[str, str | Callable[[re.Match], str]]]

PREDICTOR = "roi_heads.relation.predictor."

_DETECTOR: Rules = [
    (r"^backbone\.body\.stem", "backbone.bottom_up.stem"),
    (r"^backbone\.body\.layer(\d)", lambda m: f"backbone.bottom_up.res{int(m[1]) + 1}"),
    (r"\.bn(\d)\.", r".conv\1.norm."),
    (r"downsample\.0", "shortcut"),
    (r"downsample\.1", "shortcut.norm"),
    (r"fpn\.fpn_inner(\d)", lambda m: f"fpn_lateral{int(m[1]) + 1}"),
    (r"fpn\.fpn_layer(\d)", lambda m: f"fpn_output{int(m[1]) + 1}"),
    (r"^rpn\.head\.cls_logits", "rpn.head.objectness_logits"),
    (r"^rpn\.head\.bbox_pred", "rpn.head.anchor_deltas"),
    (r"^rpn\.head", "proposal_generator.rpn_head"),
    (r"\.fc([67])\.", lambda m: f".fc{int(m[1]) - 5}."),
    (r"^roi_heads\.box\.feature_extractor", "roi_heads.box_head"),
    (r"^roi_heads\.box\.predictor", "roi_heads.box_predictor"),
    (r"^roi_heads\.relation\.", RELATION_HEAD + "regions."),
    (r"box_feature_extractor", "head"),
    (r"union_feature_extractor\.feature_extractor\.pooler\.reduce_channel\.0", "union.reduce"),
    (r"union_feature_extractor\.feature_extractor", "union.head"),
    (r"union_feature_extractor\.rect_conv", "union.spatial"),
]

_CONTEXTS: Rules = [
    (r"^(context_layer\.)?obj_embed1", "context.inputs.words"),
    (r"^(context_layer\.)?pos_embed", "context.inputs.boxes"),
    (r"^context_layer\.", "context."),
    (r"obj_embed2", "edge_words"),
    (r"untreated_edg_feat", "mean_content.mean"),
    (r"decoder_rnn\.obj_embed", "decoder.words"),
    (r"decoder_rnn\.out(_obj)?\.", "decoder.classify."),
    (r"obj_ctx_rnn", "object_lstm"),
    (r"edge_ctx_rnn", "edge_lstm"),
    # Motifs
    (r"_lstm\.(weight|bias)_", r"_lstm.lstm.\1_"),
    (r"lin_obj_h", "object_lstm.project"),
    (r"lin_edge_h", "edge_lstm.project"),
    (r"decoder_rnn\.(input|state)_linearity", r"decoder.from_\1"),
    # VCTree
    (r"multi_layer_lstm\.0\.treeLSTM_foreward\.treeLSTM", "up"),
    (r"multi_layer_lstm\.0\.treeLSTM_backward\.treeLSTM", "down"),
    (r"decoder_rnn\.decoderLSTM", "decoder.lstm"),
    (r"\.px\.", ".carry."),
    (r"ioff?ux", "from_input"),
    (r"ioffuh_left|iofuh", "from_states.0"),
    (r"ioffuh_right", "from_states.1"),
    (r"bi_freq_prior\.weight", "scorer.prior"),
    (r"\.box_embed", ".scorer.boxes"),
    (r"overlap_embed", "scorer.overlaps"),
    (r"obj_reduce", "scorer.features"),
    (r"emb_reduce", "scorer.words"),
    (r"score_pre", "scorer.join"),
    (r"score_sub", "scorer.subjects"),
    (r"score_obj", "scorer.objects"),
    (r"vision_prior", "scorer.gate"),
    # Transformer
    (r"bbox_embed\.0", "inputs.boxes.0"),
    (r"bbox_embed\.3", "inputs.boxes.2"),
    (r"lin_obj\.", "objects.project."),
    (r"lin_edge\.", "edges.project."),
    (r"context\.out_obj", "context.labeller"),
    (r"context_obj\.layer_stack", "objects.layers"),
    (r"context_edge\.layer_stack", "edges.layers"),
    (r"slf_attn\.w_[qkv]s\.", "self_attn.in_proj_"),
    (r"slf_attn\.fc", "self_attn.out_proj"),
    (r"slf_attn\.layer_norm", "norm1"),
    (r"pos_ffn\.layer_norm", "norm2"),
    (r"pos_ffn\.w_", "linear"),
    # PE-Net
    (r"^lin_obj_cyx", "context.labeller.0"),
    (r"^out_obj", "context.labeller.1"),
]

_PENET_BLOCKS = {"sub": "updates.0", "obj": "updates.1", "rel_rep": "update_pair"}
_HEADS: Rules = [
    (r"^freq_bias\.obj_baseline\.weight", "frequency_bias.bias"),
    (r"^post_emb", "embedding.roles"),
    (r"^post_cat", "embedding.join"),
    (r"^(rel|ctx)_compress", "classifier.linear"),
    # PE-Net
    (r"^(W_\w+|w_pvtp|project_head|down_samp)\.layers\.0", r"\1.0"),
    (r"^(W_\w+|w_pvtp|project_head|down_samp)\.layers\.1", r"\1.3"),
    (r"^obj_embed\.", "embedding.words."),
    (r"^W_sub", "embedding.prototypes.0"),
    (r"^W_obj", "embedding.prototypes.1"),
    (r"^vis2sem", "embedding.to_semantic"),
    (r"^down_samp", "embedding.reduce_union"),
    (r"^gate_pred", "gate_rel_rep"),
    (r"^(gate|linear|norm)_(sub|obj|rel_rep)", lambda m: f"embedding.{_PENET_BLOCKS[m[2]]}.{m[1]}"),
    (r"^(embedding\..*)\.linear\.", r"\1.residual.0."),
    (r"^rel_embed", "classifier.words"),
    (r"^(W_pred|w_pvtp)", "classifier.to_prototype"),
    (r"^project_head", "classifier.project.2"),
    (r"^logit_scale$", "classifier.log_scale"),
    # HP
    (r"^down_dim", "classifier.project"),
]

_CAUSAL: Rules = [
    (r"^post_emb", "embedding.pair.roles"),
    (r"^post_cat\.0", "embedding.pair.join"),
    (r"^spt_emb", "embedding.geometry"),
    (r"^untreated_spt", "embedding.mean_geometry.mean"),
    (r"^ctx_compress", "classifier.context"),
    (r"^vis_compress", "classifier.visual"),
]

# Tensors that no output depends on: fixed anchors, the detector's attribute branch, unused layers
# and running means, and second names of VCTree's decoder layers.
UNUSED = re.compile(
    r"cell_anchors|^roi_heads\.attribute\.|\.linear_pred\.|\.avg_post_ctx$|decoderLSTM\.embed_"
    r"|untreated_(dcd_feat|obj_feat|conv_spt|feat)$"
)


def our_name(key: str, *, causal: bool) -> str:
    """Rename an official key. Several may get one name, and are then concatenated."""
    name, rules = key, _DETECTOR
    if key.startswith(PREDICTOR):
        name, rules = key.removeprefix(PREDICTOR), _CONTEXTS + (_CAUSAL if causal else []) + _HEADS
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return RELATION_HEAD + name if key.startswith(PREDICTOR) else name

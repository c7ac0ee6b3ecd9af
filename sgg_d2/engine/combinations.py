"""Refuse the combinations of methods that make no sense, with the reason."""

from collections.abc import Iterator

from detectron2.config import CfgNode

from sgg_d2.config import uses_layout
from sgg_d2.data.novel import has_novel_split, withholds
from sgg_d2.errors import InputError
from sgg_d2.modeling import LOSSES
from sgg_d2.modeling.heads.hierarchy import alphas_key
from sgg_d2.modeling.heads.hp import TRIPLET_FORMATS
from sgg_d2.settings import default_config

Rules = Iterator[tuple[object, str]]  # whether it is broken, and what to say then


def check_combination(cfg: CfgNode, *, over_objects: bool = False) -> None:
    """With `over_objects`, the classifier and loss tell objects apart, not predicates."""
    rules = [*_unread_settings(cfg), *_classifier_rules(cfg), *_debiasing_rules(cfg)]
    rules += _object_rules(cfg) if over_objects or not cfg.MODEL.RELATION_ON else []
    rules += _novel_rules(cfg) if has_novel_split(cfg) else []
    if reasons := [reason for is_broken, reason in rules if is_broken]:
        raise InputError("\n  ".join(["these settings do not go together:", *reasons]))


def _base_format(cfg: CfgNode) -> str | None:
    classifier = cfg.MODEL.RELATION.CLASSIFIER
    has_one = classifier.NAME == "hp" and "bp" in classifier.HP.LEVELS
    return classifier.HP.BP_FORMAT if has_one else None


def _levels(cfg: CfgNode) -> list[str]:
    classifier = cfg.MODEL.RELATION.CLASSIFIER
    return list(classifier.HP.LEVELS) if classifier.NAME in ("hp", "hfc") else ["bp"]


def _takes_all(cfg: CfgNode) -> bool:
    return getattr(LOSSES.classes.get(cfg.MODEL.RELATION.LOSS.NAME), "takes_all", False)


def _unread_settings(cfg: CfgNode) -> Rules:
    """A method's switch, set on a model that lacks the method, would train the baseline instead."""
    relation, defaults = cfg.MODEL.RELATION, default_config().MODEL.RELATION
    name = relation.CLASSIFIER.NAME
    on_prototypes = name == "hp" and relation.CLASSIFIER.HP.ON_PROTOTYPES
    prompts = "LANGUAGE BP_FORMAT IP_FORMAT CLASS_SPECIFIC TEXT_LOSS CONTRAST"
    for part, node, keys, is_read in (
        # The long-tailed configs set their levels for whichever classifier is added.
        ("CLASSIFIER", "HP", "LEVELS", name in ("hp", "hfc") or cfg.DATASETS.LONG_TAIL.NAME),
        ("CLASSIFIER", "HP", prompts, name == "hp"),
        ("CLASSIFIER", "PROTOTYPES", "LOSSES", name == "prototypes" or on_prototypes),
        ("CLASSIFIER", "LINEAR", "PROJECTED", name == "linear"),
        ("EMBEDDING", "PENET", "FUSION INSTANCE_CONTENT", relation.EMBEDDING.NAME == "penet"),
    ):
        for key in [] if is_read else keys.split():
            yield (
                relation[part][node][key] != defaults[part][node][key],
                f"{node}.{key} would have no effect on the {relation[part].NAME} {part.lower()}. "
                f"Change {part}.NAME, or leave it out.",
            )
    yield (
        relation.SPATIAL.FUSION == "after" and uses_layout(cfg),
        "SPATIAL.FUSION would have no effect on layout features. Leave it out.",
    )
    # Any small config trains a plain detector with RELATION_ON off, HP's among them.
    is_asked_for = name == "hfc" or (name == "hp" and not cfg.MODEL.TEXT_ENCODER.NAME)
    yield (
        not (cfg.MODEL.RELATION_ON or cfg.MODEL.ROI_BOX_HEAD.LONG_TAIL)
        and (is_asked_for or relation.LOSS.NAME != "cross_entropy"),
        "A detector takes this classifier and loss only with MODEL.ROI_BOX_HEAD.LONG_TAIL True.",
    )


def _classifier_rules(cfg: CfgNode) -> Rules:
    relation = cfg.MODEL.RELATION
    classifier = relation.CLASSIFIER
    on_prototypes = classifier.NAME == "hp" and classifier.HP.ON_PROTOTYPES
    yield (
        on_prototypes and _base_format(cfg) in TRIPLET_FORMATS,
        "HP.ON_PROTOTYPES needs one prototype a predicate, and triplet prompts differ from pair to "
        "pair. Use BP_FORMAT ctp or rp.",
    )
    yield (
        on_prototypes and "e_sim" not in classifier.PROTOTYPES.LOSSES,
        "HP votes with cosines, which only e_sim trains. Keep it in PROTOTYPES.LOSSES.",
    )
    yield (
        cfg.DATASETS.SHOTS and {"iip", "mgip"} & set(_levels(cfg)),
        "With DATASETS.SHOTS all predicates are equally common, so there is no tail for IIP. Use "
        "HP-i: add +hp_i to the config's name.",
    )
    yield (
        cfg.DATASETS.SHOTS and cfg.DATASETS.EXTRA_RELATIONS,
        "DATASETS.EXTRA_RELATIONS would give a predicate more than its SHOTS. Choose one.",
    )
    yield (
        cfg.MODEL.ROI_BOX_HEAD.LONG_TAIL and cfg.MODEL.RELATION_ON,
        "ROI_BOX_HEAD.LONG_TAIL gives the classifier and loss to the detector, which leaves none "
        "for relations. Set MODEL.RELATION_ON False.",
    )


def _debiasing_rules(cfg: CfgNode) -> Rules:
    relation = cfg.MODEL.RELATION
    classifier, gcl = relation.CLASSIFIER, relation.GCL.ENABLED
    by_distance = classifier.NAME == "prototypes" and "e_sim" not in classifier.PROTOTYPES.LOSSES
    yield (
        (by_distance or "bp" not in _levels(cfg))
        and (gcl or relation.LOSS.NAME != "cross_entropy"),
        "LOSS.NAME and GCL change the predicate loss, and a model without BP, or without e_sim, "
        "has none. Put that back, or leave them at their defaults.",
    )
    yield (
        cfg.DATASETS.SHOTS and (gcl or relation.LOSS.NAME == "eql_v1"),
        "With DATASETS.SHOTS all predicates are equally common, so GCL has no groups and EQL v1 no "
        "rare classes. Leave them out.",
    )
    yield (
        gcl and (relation.LOSS.NAME.startswith("eql") or _takes_all(cfg)),
        "GCL distils softmax distributions, which EQL and sigmoids do not train. Choose one.",
    )
    yield (
        (by_distance or "bp" not in _levels(cfg)) and relation.PAIR_FILTER.ENABLED,
        "The pair filter learns from the predicate loss's probabilities, and a model without BP, "
        "or without e_sim, has none. Put that back.",
    )
    yield (
        gcl and _base_format(cfg) not in (None, "ctp"),
        "GCL needs a classifier per group, and fixed prompts would all be the same one. Use "
        "BP_FORMAT ctp.",
    )


def check_trainable(cfg: CfgNode) -> None:
    """Refuse to train what can be loaded and scored, but should not be made."""
    if cfg.MODEL.RELATION.TDE and cfg.MODEL.RELATION.CLASSIFIER.NAME == "hp":
        raise InputError(
            "TDE subtracts the context's share of the logits, but HP's cosines are no sum of "
            "shares. Use the causal classifier, or turn MODEL.RELATION.TDE off."
        )


def _object_rules(cfg: CfgNode) -> Rules:
    relation = cfg.MODEL.RELATION
    yield (
        _base_format(cfg) in TRIPLET_FORMATS,
        "Triplet prompts need a subject and an object. Use BP_FORMAT ctp or rp.",
    )
    of_pairs = {
        "GCL": relation.GCL.ENABLED,
        "A loss over all of a pair's predicates": _takes_all(cfg)
        and (cfg.MODEL.ROI_BOX_HEAD.LONG_TAIL or cfg.DATASETS.LONG_TAIL.NAME),
        "BACKGROUND_KEEP": relation.BACKGROUND_KEEP != 1,
        "FOREGROUND_REPEAT": relation.FOREGROUND_REPEAT != 1,
        "GRADIENT_STATISTICS": relation.GRADIENT_STATISTICS,
        "BilevelSampler": cfg.DATALOADER.SAMPLER_TRAIN == "BilevelSampler",
        "DATASETS.SHOTS": cfg.DATASETS.SHOTS,
        "DATASETS.EXTRA_RELATIONS": cfg.DATASETS.EXTRA_RELATIONS,
        "DATASETS.NOVEL": has_novel_split(cfg),
    }
    for name, is_on in of_pairs.items():
        yield is_on, f"{name} acts on relations, and this task has none. Turn it off."


def _novel_rules(cfg: CfgNode) -> Rules:
    yield (
        withholds(cfg) and cfg.DATASETS.NOVEL.SOURCE,
        "DATASETS.NOVEL takes its predicates from a SOURCE or withholds some, not both.",
    )
    yield (
        len(_levels(cfg)) > 1 and any(cfg.MODEL.RELATION.CLASSIFIER.HP[alphas_key(cfg)]),
        f"Novel predicates have no informative prompts to vote. Set HP.{alphas_key(cfg)} to zeros.",
    )
    yield from _prompt_rules(cfg)


def takes_new_predicates(cfg: CfgNode) -> bool:
    """Whether an HP model's base prompts are all that it knows its predicates by."""
    return not any(is_broken for is_broken, _ in _prompt_rules(cfg))


def _prompt_rules(cfg: CfgNode) -> Rules:
    relation, hp = cfg.MODEL.RELATION, cfg.MODEL.RELATION.CLASSIFIER.HP
    yield (
        _base_format(cfg) is None or (_base_format(cfg) == "ctp" and hp.CLASS_SPECIFIC),
        "Only a base prompt with nothing learned per predicate can score a novel one. Use the hp "
        "classifier with BP_FORMAT rp, or with CLASS_SPECIFIC False.",
    )
    yield (
        relation.FREQUENCY_BIAS or relation.PRIOR_BIAS,
        "Novel predicates have no counts for the frequency bias. Set FREQUENCY_BIAS False, and "
        "PRIOR_BIAS too.",
    )
    yield (
        relation.LOSS.NAME.startswith("eql"),
        "EQL learns an offset per predicate, which novel ones lack. Use another loss.",
    )

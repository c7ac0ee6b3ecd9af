"""The keys that sgg_d2 adds to detectron2's config. N objects, C classes, R predicates."""

import warnings
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager

from sgg_d2.statistics import HEAD_FRACTION

# With iopath 0.1.9, telemetry prints a traceback when detectron2 first opens a file.
PathManager.set_logging(False)
# detectron2 0.6 sets these off, and users can do nothing about them.
warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release|TypedStorage is dep")


def add_sgg_config(cfg: CfgNode) -> None:
    """Add the scene graph keys. Widths and loss settings default to the papers'."""
    if not torch.cuda.is_available():
        cfg.MODEL.DEVICE = "cpu"
    # False trains the detector alone.
    cfg.MODEL.RELATION_ON = True
    _add_backbone(cfg.MODEL)
    _add_language(cfg.MODEL)
    _add_relation_head(cfg.MODEL)
    _add_classifiers(cfg.MODEL.RELATION)
    _add_debiasing(cfg)
    _add_experiments(cfg)
    _add_training(cfg)
    for part in ("CONTEXT", "EMBEDDING", "CLASSIFIER", "LOSS"):
        cfg.MODEL.RELATION[part].ARGS = CfgNode(new_allowed=True)  # a plug-in's own options


def as_keywords(node: CfgNode) -> dict[str, Any]:
    return {key.lower(): value for key, value in node.items()}


def uses_layout(cfg: CfgNode) -> bool:
    """Whether pairs are described by where their boxes lie, instead of by their union's pixels."""
    return cfg.MODEL.RELATION.LAYOUT.ENABLED or not cfg.MODEL.RELATION.IN_FEATURES


def is_blind(cfg: CfgNode) -> bool:
    """Whether the model never reads a pixel, but only boxes and their labels."""
    relation = cfg.MODEL.RELATION
    return cfg.MODEL.RELATION_ON and relation.TASK == "predcls" and not relation.IN_FEATURES


def _add_backbone(model: CfgNode) -> None:
    # For MODEL.BACKBONE.NAME "TimmBackbone". A pretrained one is always frozen.
    model.TIMM = CfgNode()
    model.TIMM.NAME = "resnet18.a1_in1k"
    model.TIMM.PRETRAINED = True
    model.TIMM.OUT_FEATURES = ["res3", "res4", "res5"]  # resK has stride 2^K
    model.TIMM.SQUARE = 0  # for a vision transformer, the side of the square that it sees
    # Give the detector its own pyramid (MODEL.FPN) over a backbone that has none.
    model.NECK_ON = False
    # The released checkpoints' conventions, all of which are in modeling/inclusive.py.
    model.INCLUSIVE_BOXES = False


def _add_language(model: CfgNode) -> None:
    # An open_clip model, with a pretrained tag or a weights file. Used in training only.
    model.TEXT_ENCODER = CfgNode()
    model.TEXT_ENCODER.NAME = ""
    model.TEXT_ENCODER.WEIGHTS = "openai"
    model.TEXT_ENCODER.WIDTH = 512  # of its tokens; filled in from the model
    model.TEXT_ENCODER.DIM = 512  # of its output; filled in from the model

    model.BERT = CfgNode()
    model.BERT.NAME = "google-bert/bert-base-uncased"  # or a folder; loaded only where it is chosen
    model.BERT.DIM = 768  # filled in from the model

    # What the class-name embeddings start from: "glove", "clip", "bert" or "random".
    model.WORD_VECTORS = CfgNode()
    model.WORD_VECTORS.SOURCE = "glove"
    model.WORD_VECTORS.DIM = 200  # for "clip" and "bert", filled in from the model
    model.WORD_VECTORS.CENTRE = True  # centre those two's vectors, and scale them like GloVe's
    model.WORD_VECTORS.GLOVE_FILE = ""  # glove.6B.zip or one .txt from it; downloaded if empty


def _add_relation_head(model: CfgNode) -> None:
    relation = model.RELATION = CfgNode()
    relation.TASK = "predcls"  # or "sgcls", "sgdet"
    relation.NUM_PREDICATES = 50  # without the background; filled in from the data
    relation.PREDICATE_COUNTS = []  # in training; filled in from the data
    # Filled in from the weights. Without a detector, SGCls learns its own object classifier.
    relation.HAS_DETECTOR = True

    # A second frozen timm network, such as resnet101_clip.openai, whose maps are encoder2 to 5.
    relation.ENCODER = CfgNode()
    relation.ENCODER.NAME = ""
    relation.ENCODER.PRETRAINED = True
    relation.ENCODER.SQUARE = 0

    # The maps to pool. With none, features are made of the boxes' layout alone.
    relation.IN_FEATURES = ["p2", "p3", "p4", "p5"]
    # If positive, trainable 1x1 convolutions first bring each map to this many channels.
    relation.ADAPTER_DIM = 0
    relation.ADAPTER_DROPOUT = 0.0  # of whole channels, so that a few photos are not memorised
    relation.POOLER_RESOLUTION = 7
    relation.FC_DIM = 4096  # of the object features h and the union features u

    # Describe a pair by its boxes' layout instead of its union's pixels, and an object by the maps'
    # means over it and over the whole image.
    relation.LAYOUT = CfgNode()
    relation.LAYOUT.ENABLED = False
    relation.LAYOUT.JITTER = 0.0  # in training, as a share of a box's size
    relation.LAYOUT.VISUAL_DIM = 32
    relation.LAYOUT.DROPOUT = 0.5  # of the means
    relation.LAYOUT.CONTACT = False  # also give a pair the last map's means where its two meet

    # Learn a quick guess at which pairs matter, and at test time score only those.
    relation.PAIR_FILTER = CfgNode()
    relation.PAIR_FILTER.ENABLED = False
    relation.PAIR_FILTER.KEEP = 400  # of an image's pairs; 0 for all

    relation.PAIRS_PER_IMAGE = 1024  # sampled in training
    relation.POSITIVE_FRACTION = 0.25
    # Scored at a time in inference, which changes only memory and speed. 0 suits the device.
    relation.PAIRS_PER_CHUNK = 0
    relation.LATE_NMS_THRESH = 0.5
    # Make look-alike pairs take different predicates, in PredCls and SGCls: "none", "standard", or
    # "released", which ranks by the subject's score squared as PE-Net's evaluator does.
    relation.RELATION_NMS = "none"
    relation.FREQUENCY_BIAS = True
    relation.FREQUENCY_LOSS = False  # also train the bias table alone, as the causal head does
    # Score the total direct effect. Needs the "causal" embedding, on "motifs" or "vctree".
    relation.TDE = False
    relation.HEAD_FRACTION = HEAD_FRACTION  # the commonest predicates; the rest are the tail
    relation.HEAD_COUNT = 0  # if positive, the head is instead those with more samples than this

    # The spatial encoder, which reads a subject mask and an object mask.
    relation.SPATIAL = CfgNode()
    relation.SPATIAL.FRAME = "image"  # what the masks span: "image" or "union"
    relation.SPATIAL.BN_MOMENTUM = 0.01
    # Added "before" the union's FC layers, as in the releases, or "after", as in HP's Eq. 13.
    relation.SPATIAL.FUSION = "before"

    relation.CONTEXT = CfgNode()
    relation.CONTEXT.NAME = "motifs"
    relation.CONTEXT.HIDDEN_DIM = 512
    relation.CONTEXT.DROPOUT = 0.2
    relation.CONTEXT.BN_MOMENTUM = 0.001  # in the box encoder
    relation.CONTEXT.TRANSFORMER = CfgNode()  # also for "sha"
    relation.CONTEXT.TRANSFORMER.OBJECT_LAYERS = 4
    relation.CONTEXT.TRANSFORMER.EDGE_LAYERS = 2
    relation.CONTEXT.TRANSFORMER.HEADS = 8
    relation.CONTEXT.TRANSFORMER.DROPOUT = 0.1

    # What makes one vector of a pair: "gated" (Motifs, HP), "penet", "additive" or "causal".
    relation.EMBEDDING = CfgNode()
    relation.EMBEDDING.NAME = "gated"
    relation.EMBEDDING.GATED = CfgNode()
    relation.EMBEDDING.GATED.RELU = False  # on the subject and object vectors, as in VCTree
    relation.EMBEDDING.GATED.SHORTCUT = False  # also pass them on ungated, as in the Transformer
    relation.EMBEDDING.PENET = CfgNode()
    relation.EMBEDDING.PENET.DIM = 2048
    relation.EMBEDDING.PENET.DROPOUT = 0.2
    # Of subject and object: "hybrid", "sum", "difference", "product" or "concat".
    relation.EMBEDDING.PENET.FUSION = "hybrid"
    relation.EMBEDDING.PENET.INSTANCE_CONTENT = True  # False leaves only the two classes' words


def _add_classifiers(relation: CfgNode) -> None:
    relation.CLASSIFIER = CfgNode()
    relation.CLASSIFIER.NAME = "linear"

    relation.CLASSIFIER.LINEAR = CfgNode()
    relation.CLASSIFIER.LINEAR.PROJECTED = False  # read PE-Net's projection, as its baseline does

    prototypes = relation.CLASSIFIER.PROTOTYPES = CfgNode()
    prototypes.DROPOUT = 0.2
    prototypes.GAMMA1 = 1.0  # margin between a pair's own prototype and the K1 nearest wrong ones
    prototypes.K1 = 10
    prototypes.GAMMA2 = 7.0  # margin between a prototype and its K2 nearest neighbours
    prototypes.K2 = 1
    # Cosine and Euclidean, of pairs (e) and between prototypes (r). Without e_sim, distance scores.
    prototypes.LOSSES = ["e_sim", "e_euc", "r_sim", "r_euc"]

    hp = relation.CLASSIFIER.HP = CfgNode()
    # These four are also those of "hfc".
    hp.LEVELS = ["bp", "fip", "iip"]  # any of these and "mgip"
    hp.OMEGA = 0.05  # weight of the losses of FIP, IIP and MGIP
    hp.ALPHAS = (0.2, 0.1)  # weights of FIP, IIP and MGIP in the ensemble, in PredCls and SGCls
    hp.SGDET_ALPHAS = (0.05, 0.1)
    hp.LANGUAGE = "clip"  # or "bert"
    hp.BP_FORMAT = "ctp"  # or "rp", "dtp", "edtp"
    hp.IP_FORMAT = "ctp"  # or "rp": that of the other levels
    hp.CLASS_SPECIFIC = True  # False: one pair of learned tokens for all of a level's predicates
    hp.TEXT_LOSS = True  # False: contrast prompts with pairs only, not with triplet texts
    hp.CONTRAST = "samples"  # as in Algorithm 1, or "classes", as in Eq. 16
    # Compare pairs and prompts in PE-Net's prototype space, with its losses, instead of CLIP's.
    hp.ON_PROTOTYPES = False


def _add_debiasing(cfg: CfgNode) -> None:
    relation = cfg.MODEL.RELATION
    relation.BACKGROUND_KEEP = 1.0  # HP's r: the share of the sampled background pairs that stays
    relation.FOREGROUND_REPEAT = 1  # HP's m: how often each sampled related pair occurs

    relation.PRIOR_BIAS = False  # add each predicate's log count to its logit
    # At test time, from 0 for the likeliest predicates to 1 for the most informative.
    relation.BALANCE = 0.0

    # For training sets whose annotators had other predicates to choose from: for each of
    # DATASETS.TRAIN, whether it also learns offsets that take up its own habits.
    relation.SOURCE_OFFSETS = []

    loss = relation.LOSS = CfgNode()
    loss.NAME = "cross_entropy"
    loss.REWEIGHTED = CfgNode({"BETA": 0.99999})
    loss.FOCAL = CfgNode({"GAMMA": 2.0, "ALPHA": 0.25})
    loss.SIGMOID = CfgNode({"BACKGROUND_WEIGHT": 0.2})
    loss.EQL_V1 = CfgNode()
    loss.EQL_V1.THRESHOLD = 0.0  # the share of samples below which a class is rare; 0 for the tail
    loss.EQL_V1.SOFTMAX = False  # the form for tasks without a background
    loss.EQL_V2 = CfgNode({"GAMMA": 12.0, "MU": 0.8, "ALPHA": 4.0})

    relation.GCL = CfgNode()
    relation.GCL.ENABLED = False
    # Sizes, commonest first, which are scaled to the number of predicates.
    relation.GCL.GROUPS = [4, 6, 9, 19, 12]
    relation.GCL.DISTILLATION = 1.0

    # For DATALOADER.SAMPLER_TRAIN "BilevelSampler".
    bilevel = cfg.DATALOADER.BILEVEL = CfgNode()
    bilevel.THRESHOLD = 0.1  # predicates with a smaller share repeat their images
    bilevel.DROP_RATE = 0.9
    bilevel.AS_BACKGROUND = False  # whether a dropped pair may be drawn as background

    cfg.DATASETS.EXTRA_RELATIONS = ""  # a file of more training relations, as CaCao writes


def _add_experiments(cfg: CfgNode) -> None:
    cfg.MODEL.RELATION.GRADIENT_STATISTICS = False  # write RUN/gradients.json
    cfg.DATASETS.SHOTS = 0  # if positive, train on this many relations of each predicate

    # Also test on novel predicates: another dataset's, or some that training is denied.
    novel = cfg.DATASETS.NOVEL = CfgNode()
    novel.SOURCE = ""  # a registered name, or a folder with a test split
    novel.COUNT = 50  # of its commonest predicates outside the training set's
    novel.WITHHOLD = []  # names
    novel.WITHHOLD_EVERY = 0  # if positive, every such one in the order of frequency

    # With RELATION_ON off, the detector classifies by MODEL.RELATION's classifier and loss.
    cfg.MODEL.ROI_BOX_HEAD.LONG_TAIL = False
    # For `sgg-d2 classify`.
    cfg.DATASETS.LONG_TAIL = CfgNode()
    cfg.DATASETS.LONG_TAIL.NAME = ""  # "cifar10", "cifar100" or "digits"
    cfg.DATASETS.LONG_TAIL.IMBALANCE = 100.0  # the largest class's size over the smallest's

    cfg.TEST.EVALUATORS = []  # plug-ins, which also score val and test at the end


def _add_training(cfg: CfgNode) -> None:
    # Scored every TEST.EVAL_PERIOD steps; DATASETS.TEST is scored only at the end.
    cfg.DATASETS.VAL = ()
    # A dataset folder, whose splits replace DATASETS.TRAIN, VAL and TEST.
    cfg.DATASETS.FOLDER = ""

    # Compute what is frozen once per training image, and keep it on disk.
    cfg.DATALOADER.CACHE = CfgNode()
    cfg.DATALOADER.CACHE.ENABLED = False
    # A folder to keep and share between runs. If empty, the cache lasts as long as the run.
    cfg.DATALOADER.CACHE.DIR = ""

    cfg.TEST.IMS_PER_BATCH = 0  # in each process; 0 for 8 on a GPU and 1 on a CPU
    cfg.TEST.PROTOCOL = "vg"  # or "openimages"
    cfg.TEST.BEST_METRIC = "MR@100"  # on the first of DATASETS.VAL, for model_best.pth
    # A published list of zero-shot triplets. If empty, they are those absent from training.
    cfg.TEST.ZERO_SHOT_FILE = ""

    # Take the classes and predicates from the data, and of MODEL.WEIGHTS what matches by name.
    cfg.SOLVER.FINE_TUNE = False
    # As in the papers' code, multiply BASE_LR by IMS_PER_BATCH.
    cfg.SOLVER.RATE_PER_IMAGE = False
    # With MAX_ITER 0, take this many passes over the training images, but at least so many steps.
    cfg.SOLVER.EPOCHS = 15.0
    cfg.SOLVER.MIN_ITER = 200
    # If positive, end on a running average of the weights over about this share of the steps.
    cfg.SOLVER.AVERAGED_SHARE = 0.0
    cfg.SOLVER.OPTIMIZER = "sgd"  # or "adamw"
    # What differs for the detector that is trained first when MODEL.WEIGHTS gives none.
    cfg.SOLVER.DETECTOR = CfgNode()
    cfg.SOLVER.DETECTOR.ITER_FACTOR = 1.0  # times MAX_ITER and STEPS
    cfg.SOLVER.DETECTOR.IMS_PER_BATCH = 8
    cfg.SOLVER.DETECTOR.BASE_LR = 0.008

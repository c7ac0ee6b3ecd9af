"""Time inference, training, loading and evaluation on this machine, by stage."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from sgg_d2.cli.arguments import add_plugins, positive
from sgg_d2.errors import InputError, require_detectron2
from sgg_d2.evaluation import save_report
from sgg_d2.labels import TASKS
from sgg_d2.outputs import refuse_existing

JOBS = [*TASKS, *(f"train-{task}" for task in TASKS), "loading", "evaluation"]
USUAL = ["sgdet", "predcls", "train-predcls", "loading", "evaluation"]
CONFIGS = ["VG/hp_motifs", "VG/penet"]


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--job", action="append", choices=JOBS, help=f"default: {', '.join(USUAL)}")
    add("--config", action="append", metavar="NAME|FILE", help=f"default: {', '.join(CONFIGS)}")
    add(
        "--precision",
        action="append",
        choices=["fp32", "bf16"],
        help="default: each that is native",
    )
    add("--objects", type=positive, default=12, metavar="N", help="given boxes (default: 12)")
    add("--repeats", type=positive, metavar="N", help="default: 3 on a CPU, 20 on a GPU")
    add("--compile", action="store_true", help="use torch.compile in inference")
    add("--output", type=Path, metavar="FILE.json", help="also write the result here")
    add_plugins(parser)
    add("opts", nargs="*", metavar="KEY VALUE", help="config overrides")


def run(args: Namespace) -> None:
    require_detectron2()
    refuse_existing([args.output] if args.output else [], "Choose another --output.")
    if args.objects < 2:
        raise InputError("--objects must be at least 2, or there is no pair to time.")

    import torch

    from sgg_d2.benchmark.run import Benchmark, format_result, format_row
    from sgg_d2.precision import use_bf16
    from sgg_d2.settings import load_config

    names = args.config or CONFIGS
    on_cpu = load_config(names[0], args.opts).MODEL.DEVICE == "cpu"
    # A GPU trains with the config's own batch and workers.
    lighter = ["SOLVER.IMS_PER_BATCH", 2, "DATALOADER.NUM_WORKERS", 0] if on_cpu else []
    configs = {name: load_config(name, [*lighter, *args.opts]) for name in names}
    has_bf16 = use_bf16("auto", torch.device("cpu" if on_cpu else "cuda"))
    precisions = args.precision or (["fp32", "bf16"] if has_bf16 else ["fp32"])
    repeats = args.repeats or (3 if on_cpu else 20)
    benchmark = Benchmark(
        configs, precisions, args.objects, repeats, args.compile, args.plugin, args.opts
    )
    result = benchmark.run(args.job or USUAL, lambda row: print(format_row(row), flush=True))
    print(format_result(result))
    if args.output:
        save_report(result, args.output)

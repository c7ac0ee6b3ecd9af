"""Generate scenes, train a detector and a relation head, score them, and draw some graphs."""

from collections.abc import Sequence
from pathlib import Path

from detectron2.config import CfgNode
from tabulate import tabulate

from sgg_d2.checkpoint import read_checkpoint
from sgg_d2.demo.scenes import write_dataset
from sgg_d2.engine.predictor import SceneGraphPredictor
from sgg_d2.engine.resolve import resolve
from sgg_d2.engine.run import train
from sgg_d2.engine.trainer import SceneGraphTrainer
from sgg_d2.formats.images import read_image
from sgg_d2.settings import load_config
from sgg_d2.visualizer import SceneGraphVisualizer

SCENES = {"train": 800, "test": 100}
DRAWINGS = 6
LEAST_GAIN = 20  # points of R@50 over the untrained head, below which something is broken
COLUMNS = ("R@20", "R@50", "mR@20", "mR@50")


def run_demo(folder: Path, overrides: Sequence[str] = ()) -> bool:
    """Return whether the trained head is well above an untrained one."""
    data, run = folder / "data", folder / "run"
    cfg = load_config("demo/shapes", overrides)
    cfg.DATASETS.FOLDER, cfg.OUTPUT_DIR = str(data), str(run)
    print(f"Generating {sum(SCENES.values())} scenes in {data}")
    write_dataset(data, SCENES)

    rows = {"trained head": train(cfg)["test"], "untrained head": _score_untrained(cfg)}
    _draw(run / "model", sorted((data / "images").glob("test_*"))[:DRAWINGS], folder / "graphs")

    print(f"\nSGDet on {SCENES['test']} unseen scenes, with the same detector:")
    table = [[name, *(report[key] for key in COLUMNS)] for name, report in rows.items()]
    print(tabulate(table, ["", *COLUMNS], floatfmt=".1f"))
    print(f"\nDrawn graphs: {folder / 'graphs'}\nModel bundle: {run / 'model'}")
    learned = rows["trained head"]["R@50"] - rows["untrained head"]["R@50"] >= LEAST_GAIN
    if not learned:
        print(f"Training gained under {LEAST_GAIN} points of R@50. See {run / 'log.txt'}.")
    return learned


def _score_untrained(cfg: CfgNode) -> dict[str, float]:
    """Score the trained detector under a relation head as it is before its first step."""
    detector = Path(cfg.OUTPUT_DIR, "detector", "model_final.pth")
    cfg, _ = resolve(cfg, read_checkpoint(detector))
    trainer = SceneGraphTrainer(cfg)
    trainer.checkpointer.load(str(detector), [])
    return trainer.test(cfg, trainer.bare_model)["scene_graph"]


def _draw(bundle: Path, scenes: list[Path], folder: Path) -> None:
    predictor = SceneGraphPredictor(bundle)
    folder.mkdir()
    for path in scenes:
        graph = predictor(path)
        likely = graph.select_relations(graph.scores > 0.2)
        SceneGraphVisualizer(read_image(path)).draw_with_node_link(likely).save(folder / path.name)

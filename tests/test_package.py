"""The package as a whole: its layers, its light commands, its wheel and its demo."""

import ast
import shutil
import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT, read_json

from sgg_d2.cli import main

# A module imports only from its own package and from earlier rows.
LAYERS = [
    ["limits", "stopping"],
    ["errors", "labels"],
    ["precision", "kernels", "highlights", "outputs"],
    ["statistics", "formats"],
    ["structures", "text"],
    ["config", "catalog", "cacao"],
    ["registry"],
    ["settings", "data", "modeling", "evaluation", "visualizer"],
    ["checkpoint", "analysis"],
    ["engine"],
    ["demo", "experiments", "benchmark", "report", "export", "jobs"],
    ["cli"],
    ["__init__", "__main__"],
]


def test_imports_run_one_way():
    rank = {name: row for row, names in enumerate(LAYERS) for name in names}
    for path in (ROOT / "sgg_d2").rglob("*.py"):
        own = path.relative_to(ROOT / "sgg_d2").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("sgg_d2."):
                other = node.module.split(".")[1]
                assert other == own or rank[other] < rank[own], f"{path} imports {node.module}"


def run_without_torch(*arguments):
    block = "import sys; sys.modules.update(torch=None, detectron2=None)"
    code = f"{block}; from sgg_d2.cli import main; sys.exit(main())"
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


def test_light_commands_need_neither_torch_nor_detectron2(data, tmp_path):
    lines = tmp_path / "graphs.jsonl"
    lines.write_text(
        "".join(f'{{"image_id": {i}, "objects": [], "relations": []}}\n' for i in range(3))
    )
    scoring = [
        "evaluate",
        f"--annotations={data / 'val.json'}",
        f"--predictions={lines}",
        "--task=sgdet",
    ]
    for arguments in (["--help"], ["check-data", str(data)], scoring):
        result = run_without_torch(*arguments)
        assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "command", ["demo", "train --data d --output o", "predict a --output o --model m"]
)
def test_other_commands_say_how_to_install_detectron2(command):
    result = run_without_torch(*command.split())
    assert result.returncode == 2
    assert "conda install" in result.stderr and "Traceback" not in result.stderr


def test_importing_add_sgg_config_registers_the_models_and_datasets():
    code = """
from sgg_d2 import add_sgg_config
from detectron2 import data, modeling
assert "SceneGraphRCNN" in modeling.META_ARCH_REGISTRY and "vg150_train" in data.DatasetCatalog
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_wheel_holds_every_module_and_config(tmp_path):
    source = shutil.copytree(
        ROOT,
        tmp_path / "source",
        ignore=shutil.ignore_patterns(".*", "output", "datasets", "models", "build"),
    )
    pip = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "-w", tmp_path, source], check=True)
    names = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    assert {f"sgg_d2/{p.relative_to(ROOT)}" for p in ROOT.glob("configs/**/*.yaml")} <= names
    for pattern in ("**/*.py", "ready/*", "report/templates/*"):
        assert {str(p.relative_to(ROOT)) for p in ROOT.glob(f"sgg_d2/{pattern}")} <= names


def test_the_demo_learns_head_and_tail_predicates(tmp_path):
    assert main(["demo", "--output", str(tmp_path)]) == 0
    report = read_json(tmp_path / "run/test_metrics.json")
    assert report["R@50"] > 80
    assert report["TR@50"] > 60
    assert len(list((tmp_path / "graphs").iterdir())) == 6
    assert main(["demo", "--output", str(tmp_path)]) == 2

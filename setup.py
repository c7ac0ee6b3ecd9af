"""Package sgg_d2, with the top-level configs/ folder inside it as sgg_d2/configs."""

from itertools import chain
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
CONFIG_PACKAGES = sorted(
    {
        ".".join(["sgg_d2", *f.parent.relative_to(ROOT).parts])
        for f in ROOT.glob("configs/**/*.yaml")
    }
)
EXTRAS = {
    "experiments": ["scikit-learn"],
    "export": ["onnx", "onnxruntime"],
    "graphviz": ["graphviz"],
    "video": ["av>=14.1", "trackers>=2.6"],
}
DEVELOPMENT = ["hypothesis", "markdown-it-py", "mypy", "pytest", "ruff"]

setup(
    name="sgg_d2",
    version="0.3.0",
    description="Scene graph generation on detectron2: HP, PE-Net and Motifs",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=find_packages(include=["sgg_d2*"]) + CONFIG_PACKAGES,
    package_dir={"sgg_d2": "sgg_d2", "sgg_d2.configs": "configs"},
    package_data={"": ["*.yaml"], "sgg_d2": ["py.typed", "ready/*", "report/templates/*"]},
    # detectron2 is not on PyPI, so it cannot be listed: see docs/install.md.
    install_requires=[
        "fvcore",
        "h5py",
        "huggingface_hub",
        "jinja2",
        "matplotlib",
        "msgspec",
        "networkx",
        "numpy",
        "open_clip_torch>=3.0",
        "opencv-python-headless",
        "pillow",
        "pycocotools",
        "pyyaml",
        "safetensors>=0.8",
        "scipy",
        "tabulate",
        "timm",
        "torch>=2.8",
        "torchvision",
        "tqdm",
        "transformers>=5",
    ],
    extras_require=EXTRAS | {"dev": [*DEVELOPMENT, *chain(*EXTRAS.values())]},
    entry_points={"console_scripts": ["sgg-d2 = sgg_d2.cli:main"]},
)

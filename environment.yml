# The CPU environment that `make env` builds in .conda/. For CUDA see docs/install.md.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6=cpu*
  - pytorch>=2.8
  - open-clip-torch>=3.0
  - timm
  - transformers>=5  # the ready model's detector, BERT and CaCao
  - scikit-learn  # CaCao, and the long-tailed digits
  - py-opencv=*=headless*
  - h5py
  - jinja2
  - msgspec
  - networkx
  - scipy
  - onnx
  - onnxruntime
  - python-graphviz
  - pycocotools
  - safetensors>=0.8
  - pip
  - setuptools
  # Development
  - hypothesis
  - markdown-it-py
  - mypy
  - pytest
  - ruff

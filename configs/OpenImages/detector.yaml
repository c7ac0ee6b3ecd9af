_BASE_: [../VG/detector.yaml, base.yaml]
MODEL:
  WEIGHTS: detectron2://ImageNetPretrained/FAIR/X-101-32x8d.pkl
OUTPUT_DIR: output/OpenImages/detector

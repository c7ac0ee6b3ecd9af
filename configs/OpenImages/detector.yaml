_BASE_: [../VG/detector.yaml, base.yaml]
MODEL:
  WEIGHTS: catalog://ImageNetPretrained/FAIR/X-101-32x8d  # the one that takes PIXEL_STD 1
OUTPUT_DIR: output/OpenImages/detector

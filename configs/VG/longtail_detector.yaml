# Long-tailed detection. Add +hp, +eql_v2 and so on.
_BASE_: detector.yaml
MODEL:
  TEXT_ENCODER:
    NAME: RN101-quickgelu
  ROI_BOX_HEAD:
    LONG_TAIL: true
  RELATION:
    TASK: sgdet  # for HP's ensemble weights
    HEAD_COUNT: 10000
OUTPUT_DIR: output/VG/longtail_detector

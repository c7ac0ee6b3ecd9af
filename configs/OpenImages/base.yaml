# Open Images V6. It has no _BASE_, so that it can be laid over any VG config.
MODEL:
  WEIGHTS: output/OpenImages/detector/model
  RELATION:
    TASK: sgdet
DATASETS:
  TRAIN: [oiv6_train]
  VAL: [oiv6_val]
  TEST: [oiv6_test]
TEST:
  PROTOCOL: openimages
  BEST_METRIC: score_wtd

# HP-i from ten relations of each predicate. The schedule is our choice.
_BASE_: [hp_motifs.yaml, ../options/hp_i.yaml]
DATASETS:
  SHOTS: 10
SOLVER:
  MAX_ITER: 2000
  STEPS: [1200, 1700]
OUTPUT_DIR: output/VG/few_shot

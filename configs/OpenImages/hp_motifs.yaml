_BASE_: [../VG/hp_motifs.yaml, base.yaml]
SOLVER:
  MAX_ITER: 30000
  STEPS: [14000, 24000]  # our choice; the paper gives only the length
OUTPUT_DIR: output/OpenImages/hp_motifs

# Train on VG150, and test also on the 50 commonest other predicates of VG-1800.
_BASE_: [hp_motifs.yaml, ../options/npg.yaml]
DATASETS:
  NOVEL:
    SOURCE: vg1800_test
OUTPUT_DIR: output/VG/npg

_BASE_: base.yaml
OUTPUT_DIR: output/small/motifs

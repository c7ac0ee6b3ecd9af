_BASE_: motifs.yaml
MODEL:
  RELATION:
    CONTEXT:
      NAME: vctree
    EMBEDDING:
      GATED:
        RELU: true
OUTPUT_DIR: output/VG/vctree

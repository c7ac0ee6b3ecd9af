_BASE_: motifs.yaml
MODEL:
  RELATION:
    CONTEXT:
      NAME: transformer
    EMBEDDING:
      GATED:
        SHORTCUT: true
OUTPUT_DIR: output/VG/transformer

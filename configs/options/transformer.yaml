# Scene-Graph-Benchmark's Transformer.
MODEL:
  RELATION:
    CONTEXT:
      NAME: transformer
    EMBEDDING:
      GATED:
        SHORTCUT: true

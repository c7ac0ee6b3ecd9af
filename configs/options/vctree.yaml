# VCTree.
MODEL:
  RELATION:
    CONTEXT:
      NAME: vctree
    EMBEDDING:
      GATED:
        RELU: true

# GPS-Net, as PySGG builds it.
MODEL:
  RELATION:
    CONTEXT:
      NAME: gpsnet
    EMBEDDING:
      NAME: additive

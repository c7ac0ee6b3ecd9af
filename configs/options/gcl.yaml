# Group collaborative learning.
MODEL:
  RELATION:
    GCL:
      ENABLED: true

# Add the spatial encoding after the union's FC layers (HP, Eq. 13).
MODEL:
  RELATION:
    SPATIAL:
      FUSION: after

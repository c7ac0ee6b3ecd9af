# Stacked hybrid attention, which HP's appendix calls SHL.
MODEL:
  RELATION:
    CONTEXT:
      NAME: sha
    EMBEDDING:
      GATED:
        SHORTCUT: true

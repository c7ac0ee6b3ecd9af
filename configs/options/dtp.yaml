# The base prompt is "subject predicate object", encoded for each pair of classes as needed.
MODEL:
  RELATION:
    CLASSIFIER:
      HP:
        BP_FORMAT: dtp

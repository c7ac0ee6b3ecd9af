# The equalization loss.
MODEL:
  RELATION:
    LOSS:
      NAME: eql_v1

# The equalization loss, version 2.
MODEL:
  RELATION:
    LOSS:
      NAME: eql_v2

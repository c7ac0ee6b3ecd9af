"""Convert the checkpoints of HP, PE-Net and Scene-Graph-Benchmark into bundles."""

from sgg_d2.checkpoint.official.convert import convert

__all__ = ["convert"]

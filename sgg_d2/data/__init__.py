"""From datasets to model inputs."""

from sgg_d2.data.datasets import register_benchmarks, register_folder
from sgg_d2.data.mapper import TestMapper, TrainMapper, image_input

__all__ = ["TestMapper", "TrainMapper", "image_input", "register_folder"]

register_benchmarks()

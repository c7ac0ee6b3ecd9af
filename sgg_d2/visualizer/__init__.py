"""Drawings of scene graphs."""

from sgg_d2.visualizer.visualizer import SceneGraphVisualizer

__all__ = ["SceneGraphVisualizer"]

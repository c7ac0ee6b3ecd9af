"""Rectangles, as (..., 4) corners, and curves, as (..., K, 2) points."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Layout:
    """The labels' (N + P, 2) centres and sizes, objects first, and P arrows of (K, 2) points."""

    centers: np.ndarray
    sizes: np.ndarray
    arrows: list[np.ndarray]

    def shifted(self, offset: np.ndarray) -> "Layout":
        return Layout(self.centers + offset, self.sizes, [arrow + offset for arrow in self.arrows])


def rectangles(centers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([centers - sizes / 2, centers + sizes / 2], axis=-1)


def shared_area(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (A, B) areas that A rectangles share with B others."""
    low = np.maximum(first[:, None, :2], second[:, :2])
    high = np.minimum(first[:, None, 2:], second[:, 2:])
    return (high - low).clip(0).prod(axis=-1)


def inside(points: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Return whether each of (..., 2) points lies in each of B rectangles, as (..., B)."""
    x, y = points[..., :1], points[..., 1:]
    left, top, right, bottom = areas.T
    return (left < x) & (x < right) & (top < y) & (y < bottom)


def gaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (A, B, 2) empty widths and heights between A rectangles and B others."""
    apart = np.maximum(first[:, None, :2] - second[:, 2:], second[:, :2] - first[:, None, 2:])
    return apart.clip(0)


def grid(xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    return np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)


def arcs(start: np.ndarray, vias: np.ndarray, end: np.ndarray, samples: int) -> np.ndarray:
    """Return (A, samples, 2) parabolas from `start` to `end`, one through each of (A, 2) points."""
    before, after = (np.linalg.norm(vias - point, axis=1)[:, None] + 1 for point in (start, end))
    at = (before / (before + after)).clip(0.25, 0.75)
    bulge = (vias - start - at * (end - start)) / (at * (1 - at))
    t = np.linspace(0, 1, samples)[:, None]
    return start + t * (end - start) + t * (1 - t) * bulge[:, None]

"""Give each object of a video an id that lasts from frame to frame."""

from dataclasses import replace

import numpy as np
import torch
from detectron2.structures import Instances

from sgg_d2.structures import NO_ID, SceneGraph

START_SCORE = 0.5  # a less sure detection can carry a track on, but not start one


class Tracker:
    """ByteTrack (Zhang et al., 2022), with each class kept apart."""

    def __init__(self) -> None:
        from trackers import ByteTrackTracker

        self.tracker = ByteTrackTracker(
            track_activation_threshold=START_SCORE,
            high_conf_det_threshold=START_SCORE,
            minimum_consecutive_frames=1,
        )
        self.lanes: dict[str, int] = {}

    def __call__(self, graph: SceneGraph) -> SceneGraph:
        """Return the next frame's graph with `instances.ids`."""
        from supervision import Detections

        # Moving each class to a place of its own keeps a rider's id off the horse.
        lanes = [self.lanes.setdefault(label, len(self.lanes)) for label in graph.labels]
        boxes = graph.boxes + 10 * max(graph.instances.image_size) * np.array(lanes)[:, None]
        rows = np.flatnonzero((boxes[:, 2:] > boxes[:, :2]).all(axis=1))
        scores = graph.instances.scores.numpy()
        detections = Detections(boxes[rows], confidence=scores[rows], data={"row": rows})
        ids = np.full(len(boxes), NO_ID)
        for _ in range(2):  # a track gets its id at its second sight, and we want it at once
            tracked = self.tracker.update(detections)
            ids[tracked.data.get("row", [])] = tracked.tracker_id
            if not ((ids == NO_ID) & (scores >= START_SCORE)).any():
                break
        fields = graph.instances.get_fields() | {"ids": torch.from_numpy(ids)}
        return replace(graph, instances=Instances(graph.instances.image_size, **fields))

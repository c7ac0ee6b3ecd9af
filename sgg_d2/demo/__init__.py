"""The main job from end to end, on scenes that are generated on the spot."""

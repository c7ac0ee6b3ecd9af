"""The files that users bring and take away. Nothing here needs torch or detectron2."""

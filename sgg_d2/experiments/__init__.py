"""The papers' experiments that are no scene graph run: tuning, feature spread, classification."""

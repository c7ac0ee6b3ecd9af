"""Frozen language models: the CLIP text encoder, and word vectors for class names."""

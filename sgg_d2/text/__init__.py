"""Frozen language models: CLIP and BERT as text encoders, and word vectors for class names."""

# Bi-level resampling.
DATALOADER:
  SAMPLER_TRAIN: BilevelSampler

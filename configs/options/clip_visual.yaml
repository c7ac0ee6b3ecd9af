# Pool from CLIP RN101's image encoder. The detector only supplies boxes.
MODEL:
  RELATION:
    ENCODER:
      NAME: resnet101_clip.openai
    IN_FEATURES: [encoder2, encoder3, encoder4, encoder5]
    ADAPTER_DIM: 256

train:
  dataset: pixel-mnist
  max_minutes: 10
model:
  d_model: 96

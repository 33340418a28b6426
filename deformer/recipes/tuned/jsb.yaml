train:
  dataset: jsb
  max_minutes: 10
model:
  d_model: 96

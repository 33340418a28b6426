train:
  dataset: nottingham
  max_minutes: 10
model:
  d_model: 96

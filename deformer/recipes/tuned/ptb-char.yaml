train:
  dataset: ptb-char
  max_minutes: 10
model:
  d_model: 96

train:
  dataset: patterns
  batch_size: 56
  max_steps: 600
  max_minutes: 1
model:
  recipe: tuned
  d_model: 64
  n_layers: 2
  d_ff: 128
  max_len: 10

train:
  dataset: numbers.de
  targets: numbers.en
  learning_rate: 0.02
  max_steps: 200
  epoch_steps: 200
  precision: float32
model:
  d_model: 16
  n_heads: 2
  n_layers: 1
  d_ff: 16
  dropout_p: 0
  max_len: 8

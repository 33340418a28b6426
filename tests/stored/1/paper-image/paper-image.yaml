model:
  dim_feedforward: 8
  dropout: 0.1
  mlp_layers:
  - 8
  - 8
  nhead: 2
  num_layers: 1
train:
  batch_size: 4
  dataset: mnist
  learning_rate: 0.01
  max_steps: 2
  precision: float32

model:
  dim_feedforward: 4
  neighbours: 1
  nhead: 1
  num_layers: 1
  recipe: tuned
  width: 4
train:
  batch_size: 4
  dataset: mnist
  learning_rate: 1.0
  max_steps: 2
  precision: float32

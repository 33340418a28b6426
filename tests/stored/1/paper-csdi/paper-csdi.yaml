model:
  dim_feedforward: 8
  dropout: 0.1
  idx_embed_dim: 3
  mlp_layers:
  - 8
  - 8
  nhead: 2
  num_layers: 1
train:
  batch_size: 4
  dataset: physionet
  learning_rate: 0.01
  max_steps: 2
  precision: float32

train:
  dataset: physionet
  missing_ratio: 0.1
  workers: 10
  learning_rate: 1.0e-5
  patience: 5
model:
  idx_embed_dim: 20
  mlp_layers: [128, 256, 512]
  nhead: 8
  dim_feedforward: 2048
  num_layers: 6
  dropout: 0.0

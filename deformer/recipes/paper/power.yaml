train:
  dataset: power
  batch_size: 128
  workers: 10
  learning_rate: 1.0e-5
  patience: 20
model:
  idx_embed_dim: 20
  mix_comps: 150
  mlp_layers: [128, 256, 512]
  nhead: 8
  dim_feedforward: 2048
  num_layers: 6
  dropout: 0.2

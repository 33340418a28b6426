train:
  dataset: mnist
  train_prop: 0.98
  workers: 10
  learning_rate: 1.0e-5
  patience: 5
model:
  mlp_layers: [128, 256, 512]
  nhead: 8
  dim_feedforward: 2048
  num_layers: 6
  dropout: 0.0

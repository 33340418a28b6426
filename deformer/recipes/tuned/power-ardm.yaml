# The paper's ARDM architecture, made small, with the tuned recipe's optimiser and schedule.
train:
  dataset: power
  batch_size: 512
  learning_rate: 0.002
  weight_decay: 0.02
  optimizer: muon
  schedule: linear
  max_minutes: 10
  epoch_steps: 4000
  valid_examples: 50000
model:
  idx_embed_dim: 20
  mix_comps: 100
  mlp_layers: [128, 128]
  nhead: 4
  dim_feedforward: 384
  num_layers: 3
  dropout: 0.0

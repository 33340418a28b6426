# The original's layers and schedule, at the sizes of the published Multi30k result.
train:
  dataset: multi30k
  batch_size: 128
  max_epochs: 10
  learning_rate: 0.0005
  warmup_steps: 500
  clip: 1
model:
  d_model: 256
  n_layers: 3
  d_ff: 512
  lowercase: true

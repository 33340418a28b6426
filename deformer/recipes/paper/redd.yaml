# The original's defaults, where it has any. Its code does not run, so there is no result to match.
train:
  dataset: redd
  batch_size: 256
  micro_batch_size: 32
  learning_rate: 5.0e-5
  weight_decay: 0.02
  adam_beta2: 0.95
  optimizer: adam
  clip: null
  epoch_steps: null
  schedule: plateau
  patience: 10
  max_epochs: 100
  input_dim: 7
  beta_end: 0.01
  tc_weight: 0.01
  remix: 0
model:
  width: 32
  latent_dim: 8
  dropout: 0.1
  tc_estimator: discriminator
  discriminator_layers: [1000, 1000, 1000, 1000, 1000]

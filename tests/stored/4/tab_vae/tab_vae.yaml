train:
  dataset: house1.csv
  appliances:
  - fridge
  - kettle
  max_steps: 2
  batch_size: 4
  precision: float32
  optimizer: sgd
model:
  window: 32
  stride: 2
  levels: 2
  width: 4
  latent_dim: 2
  discriminator_layers:
  - 2
  tc_estimator: discriminator

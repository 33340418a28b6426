train:
  dataset: tiles.npy
  max_steps: 10
  batch_size: 4
model:
  width: 4
  dim_feedforward: 4
  num_layers: 1
  neighbours: 1

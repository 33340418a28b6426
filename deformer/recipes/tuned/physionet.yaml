train:
  dataset: physionet
  missing_ratio: 0.1
  fold: 0
  batch_size: 96
  learning_rate: 0.005
  weight_decay: 0.1
  max_minutes: 10
  max_steps: 3300
  epoch_steps: 1650
model:
  recipe: tuned
  width: 192
  dim_feedforward: 512
  num_layers: 3
  attention_layers: 0
  neighbours: 4
  cells_per_example: 36
  members: 5

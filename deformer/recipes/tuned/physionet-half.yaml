# With about half of the cells hidden, a patient looks different each time and is slow to be learned by
# heart. So the budget goes on fewer members, which train for longer.
train:
  dataset: physionet
  missing_ratio: 0.5
  fold: 0
  batch_size: 112
  learning_rate: 0.009
  weight_decay: 0.1
  max_minutes: 10
  max_steps: 6000
  epoch_steps: 6000
model:
  recipe: tuned
  width: 192
  dim_feedforward: 512
  num_layers: 3
  attention_layers: 0
  neighbours: 4
  cells_per_example: 64
  members: 2

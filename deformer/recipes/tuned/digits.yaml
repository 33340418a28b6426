train:
  dataset: digits
  batch_size: 32
  learning_rate: 0.005
  weight_decay: 0.05
  max_minutes: 1.5
  max_steps: 3000
  epoch_steps: 400
model:
  recipe: tuned
  width: 96
  dim_feedforward: 256
  num_layers: 3
  attention_layers: 0
  neighbours: 2

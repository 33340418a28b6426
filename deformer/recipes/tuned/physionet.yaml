train:
  dataset: physionet
  missing_ratio: 0.1
  fold: 0
  batch_size: 160
  learning_rate: 0.005
  weight_decay: 0.15
  max_minutes: 10
  max_steps: 8000
  epoch_steps: 250
model:
  recipe: tuned
  width: 256
  dim_feedforward: 640
  num_layers: 4
  attention_layers: 0
  neighbours: 4

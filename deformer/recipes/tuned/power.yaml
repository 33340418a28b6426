train:
  dataset: power
  batch_size: 2560
  learning_rate: 0.008
  weight_decay: 0.02
  max_minutes: 10
  epoch_steps: 2000
  valid_examples: 50000
model:
  recipe: tuned
  width: 192
  dim_feedforward: 512
  num_layers: 4
  attention_layers: 0
  bins: 384
  cells_per_example: 4

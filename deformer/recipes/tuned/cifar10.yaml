train:
  dataset: cifar10
  batch_size: 48
  learning_rate: 0.01
  weight_decay: 0.05
  max_minutes: 10
  epoch_steps: 2000
  valid_examples: 100
  eval_precision: auto
model:
  recipe: tuned
  anchored: true
  width: 128
  dim_feedforward: 384
  num_layers: 4
  attention_layers: 0
  neighbours: 2
  cells_per_example: 48

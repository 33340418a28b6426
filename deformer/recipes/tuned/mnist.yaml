train:
  dataset: mnist
  batch_size: 112
  learning_rate: 0.006
  weight_decay: 0.05
  max_minutes: 10
  epoch_steps: 2000
  valid_examples: 400
  eval_precision: auto  # The test is 78 million tokens: three times as long in float32.
model:
  recipe: tuned
  width: 256
  dim_feedforward: 640
  num_layers: 4
  attention_layers: 0
  neighbours: 6
  cells_per_example: 40

# One file for all of the Twenty Datasets. A set with fewer rows than steps gets a step for each row.
train:
  dataset: nltcs
  batch_size: 64
  learning_rate: 0.005
  weight_decay: 0.05
  max_minutes: 3
  max_steps: 5000
  epoch_steps: 500
  valid_examples: 500
  eval_precision: auto
model:
  recipe: tuned
  width: 96
  dim_feedforward: 192
  num_layers: 2
  attention_layers: 0
  neighbours: 8
  cells_per_example: 48

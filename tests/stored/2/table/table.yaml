train:
  dataset: pets.csv
  max_steps: 20
  learning_rate: 0.1
model:
  width: 4
  dim_feedforward: 4
  num_layers: 1
  members: 2
  bins: 6

train:
  dataset: stations.csv
  time: when
  id: station
  max_steps: 40
  learning_rate: 0.05
model:
  width: 4
  dim_feedforward: 4
  num_layers: 1
  members: 2

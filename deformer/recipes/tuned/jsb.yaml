train:
  dataset: jsb
  batch_size: 16
  transpose: 3
  learning_rate: 0.007
  weight_decay: 0.2
  epoch_steps: 300
  max_steps: 1500  # 229 chorales are soon learned by heart.
  max_minutes: 2
model:
  d_model: 96
  n_level: 2
  h: 2
  ksize: 4
  dropout: 0.15

train:
  dataset: nottingham
  batch_size: 8
  transpose: 2
  learning_rate: 0.007
  weight_decay: 0.1
  epoch_steps: 500
  max_steps: 3500  # 694 tunes are soon learned by heart.
  max_minutes: 10
model:
  d_model: 96
  n_level: 3
  h: 2
  ksize: 4
  dropout: 0.05

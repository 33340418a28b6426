model:
  d_model: 8
  h: 2
  ksize: 3
  n_level: 1
train:
  batch_size: 4
  dataset: ./own.txt
  max_steps: 2
  precision: float32
  seq_len: 8

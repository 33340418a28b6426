train:
  dataset: ptb-char
  batch_size: 24
  seq_len: 128
  learning_rate: 0.006
  weight_decay: 0.05
  max_minutes: 10
  valid_examples: 500
model:
  d_model: 160
  d_ff: 480
  n_level: 2
  h: 4
  ksize: 4
  dropout: 0

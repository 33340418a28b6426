train:
  dataset: pixel-mnist
  optimizer: adam
  learning_rate: 0.001
  schedule: plateau
  batch_size: 32
  max_epochs: 50
  seed: 1111
model:
  d_model: 32
  n_level: 8
  n: 2
  h: 2
  rnn_type: GRU
  ksize: 7
  dropout: 0.05
  attention_dropout: 0.05

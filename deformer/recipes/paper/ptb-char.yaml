train:
  dataset: ptb-char
  optimizer: sgd
  learning_rate: 2
  clip: 0.15
  schedule: plateau
  patience: 3
  batch_size: 16
  seq_len: 400
  validseqlen: 320
  max_epochs: 100
  seed: 1111
model:
  d_model: 512
  n_level: 3
  n: 1
  h: 8
  rnn_type: GRU
  ksize: 7
  dropout: 0.15
  attention_dropout: 0.15

train:
  dataset: ptb-word
  optimizer: sgd
  learning_rate: 2
  clip: 0.35
  schedule: plateau
  batch_size: 16
  seq_len: 80
  validseqlen: 40
  max_epochs: 100
  seed: 1111
model:
  d_model: 128
  n_level: 3
  n: 1
  h: 8
  rnn_type: LSTM
  ksize: 9
  dropout: 0.35
  attention_dropout: 0.35
  emb_dropout: 0.15

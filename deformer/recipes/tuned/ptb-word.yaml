train:
  dataset: ptb-word
  batch_size: 32
  seq_len: 64
  eval_validseqlen: 16
  learning_rate: 0.006
  weight_decay: 0.15
  max_epochs: 6  # More would need more dropout.
  max_minutes: 30
  valid_examples: 1000
model:
  d_model: 192
  d_ff: 384
  n_level: 2
  h: 3
  ksize: 3
  dropout: 0.1
  emb_dropout: 0.15

# The paper's rate of 5e-5 is for a loss summed over the tune. This is that times the mean tune's frames.
# The paper has no JSB job, so these are its settings for Nottingham.
train:
  dataset: jsb
  optimizer: sgd
  learning_rate: 0.003
  schedule: plateau
  patience: 3
  batch_size: 1
  max_epochs: 100
  seed: 1111
model:
  d_model: 160
  n_level: 3
  n: 1
  h: 4
  rnn_type: GRU
  ksize: 6
  dropout: 0.1
  attention_dropout: 0.1

train:
  dataset: pixel-mnist
  batch_size: 16
  learning_rate: 0.005
  weight_decay: 0.05
  clip: 1
  epoch_steps: 6000
  max_minutes: 25
  eval_precision: auto
model:
  d_model: 32
  d_ff: 64
  n_level: 2
  h: 2
  ksize: 7
  stride: 4  # Every pixel is still read, and attention costs a sixteenth.
  dropout: 0

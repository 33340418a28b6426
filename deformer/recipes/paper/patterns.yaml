# The original's settings. Its rate is read as the peak of the warm-up schedule.
train:
  dataset: patterns
  batch_size: 16
  max_epochs: 20
  learning_rate: 0.001
  warmup_steps: 5
model:
  max_len: 10

train:
  dataset: multi30k
  max_minutes: 20
  epoch_steps: 290
model:
  recipe: tuned
  dropout_p: 0.25
  lowercase: true

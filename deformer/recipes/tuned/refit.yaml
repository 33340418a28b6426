train:
  dataset: refit
  max_minutes: 2
model:
  network: tab_vae

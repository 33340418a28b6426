train:
  dataset: redd
  max_minutes: 10
model:
  network: tab_vae

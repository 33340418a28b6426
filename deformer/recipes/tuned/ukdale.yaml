train:
  dataset: ukdale
  max_minutes: 1
model:
  network: tab_vae

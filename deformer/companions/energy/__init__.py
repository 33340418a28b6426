"""Energy disaggregation: all that surrounds the model in ../tab_vae.py."""

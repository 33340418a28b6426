"""Users' images: their files, the model that is fitted to them, and its commands."""

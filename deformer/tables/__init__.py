"""Users' own tables: their files, their columns, and the model that is fitted to them."""

"""What surrounds the encoder-decoder Transformer: its data, training, decoding and command."""

DEFAULT_BEAM, MAX_BEAM = 5, 100

"""Each training method beside another trainer, on the same mock scene and config."""

"""The parts that algorithms are built from. `envbridge_trainer.plugins` exports them."""

"""One module for each built-in `trainer_type`. Segments go in, and weights and metrics come out."""

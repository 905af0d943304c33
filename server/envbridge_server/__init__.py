"""The gRPC server that games connect to."""

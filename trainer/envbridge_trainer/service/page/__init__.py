"""The read-only status page, and the Prometheus metrics beside it."""

"""How a waiting job reaches a worker: through SQL alone, or through RQ."""

"""The interface that every backend meets, and the pool and the cache that compile for all of them."""

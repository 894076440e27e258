"""`explorer new --from`, for CUDA source that stays as it is: a problem that is drafted around it."""

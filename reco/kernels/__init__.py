"""Functions from arrays to arrays. They know nothing of files or Dask."""

"""The cluster adapter: the only code that knows Dask."""

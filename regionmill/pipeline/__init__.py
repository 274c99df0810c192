"""Many images: the Dask graph, resume, the recall reduce, training, reports."""

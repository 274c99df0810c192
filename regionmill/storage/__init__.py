"""Bytes in and out: image sources, ground truth, the Zarr store, exports."""

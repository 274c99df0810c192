"""The Zarr store of proposals: its format, its writer and its reader. See docs/store.md."""

"""Global and local search (Rantalankila, Kannala and Rahtu, 2014)."""

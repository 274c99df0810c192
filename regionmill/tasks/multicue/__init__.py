"""Multi-cue mid-level grouping (Lee, Fidler and Dickinson): appearance, closure and symmetry."""

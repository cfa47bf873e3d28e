"""A plugin package for lightning-gnn, to copy. Each module holds one component."""

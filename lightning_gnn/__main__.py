"""`python -m lightning_gnn` is the `lightning-gnn` command."""

from lightning_gnn.cli import main

if __name__ == "__main__":
    main()

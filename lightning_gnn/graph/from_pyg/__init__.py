"""Readers that turn PyG's containers into the arguments of ``Graph``."""

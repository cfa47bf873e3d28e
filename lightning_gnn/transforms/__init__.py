"""Transforms give a graph other features or edges, before training."""

from lightning_gnn.transforms.base import Transform, with_edges, with_features
from lightning_gnn.transforms.columns import NeighborAggregates, PiecewiseLinear
from lightning_gnn.transforms.encodings import LaplacianEncoding, RandomWalkEncoding
from lightning_gnn.transforms.features import DegreeFeatures, Normalize, RandomFeatures
from lightning_gnn.transforms.pyg import PyGTransform
from lightning_gnn.transforms.structure import LargestComponent, PageRankRewiring

__all__ = [
    "DegreeFeatures",
    "LaplacianEncoding",
    "LargestComponent",
    "NeighborAggregates",
    "Normalize",
    "PageRankRewiring",
    "PiecewiseLinear",
    "PyGTransform",
    "RandomFeatures",
    "RandomWalkEncoding",
    "Transform",
    "with_edges",
    "with_features",
]

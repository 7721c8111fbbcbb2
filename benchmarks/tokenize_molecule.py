"""SMILES to atoms, bonds and hop counts, on one thread: polytoken beside torch-geometric and OGB.

The peers give only bonds, so SciPy's shortest paths are added to them. OGB is optional: `pip install ogb`.
"""

import csv
from importlib.util import find_spec

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path
from threadpoolctl import threadpool_limits
from timing import SHARED, print_table, side_by_side

import polytoken as pt

ROUNDS = 14


def hop_counts(edges, atoms):
    bonds = csr_array((np.ones(edges.shape[1]), (edges[0], edges[1])), (atoms, atoms))
    return shortest_path(bonds, unweighted=True)


def with_pyg(smiles):
    from torch_geometric.utils import from_smiles

    graph = from_smiles(smiles)
    return graph, hop_counts(graph.edge_index.numpy(), graph.num_nodes)


def with_ogb(smiles):
    from ogb.utils import smiles2graph

    graph = smiles2graph(smiles)
    return graph, hop_counts(graph["edge_index"], graph["num_nodes"])


def parse_only(smiles):
    from rdkit import Chem

    return Chem.MolFromSmiles(smiles)


def main():
    with (SHARED / "data/molecules/scaffold/lipophilicity.csv").open() as table:
        smiles = [row["smiles"] for row in csv.DictReader(table)]
    peers = {
        "torch-geometric from_smiles + paths": ("torch_geometric", with_pyg),
        "ogb smiles2graph + paths": ("ogb", with_ogb),
        "RDKit's parse alone": ("rdkit", parse_only),
    }
    ways = {"polytoken": lambda x: pt.tokenize("molecule", x)}
    ways |= {name: way for name, (module, way) in peers.items() if find_spec(module)}
    seconds = side_by_side(ways, [smiles[i::ROUNDS] for i in range(ROUNDS)])
    rows = [
        (name, f"{seconds[name] * 1e3:.2f}", f"{seconds[name] / seconds['polytoken']:.1f}x")
        if name in seconds
        else (name, "not installed", "")
        for name in ("polytoken", *peers)
    ]
    print_table((f"{len(smiles):,} drug-like molecules", "ms a molecule", "time over polytoken's"), rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1):
        main()

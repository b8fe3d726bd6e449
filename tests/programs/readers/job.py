"""Prints what pycubexr reads in a Cube file, or Hatchet in a folder of TAU profiles, as JSON.

The result has each function's own costs by "RANK.THREAD" and event, and its visits.
"""

import json
import sys
from collections import Counter, defaultdict
from importlib import import_module

Costs = dict[str, dict[str, Counter[str]]]


def read_cube(path: str, costs: Costs) -> None:
    with import_module("pycubexr").CubexParser(path) as cube:
        groups = cube._anchor_result.system_tree_nodes[0].all_location_groups()
        places = [f"{group.rank}.{it.rank}" for group in groups for it in group.all_locations()]
        for metric in cube.get_metrics():
            values = cube.get_metric_values(metric)
            for cnode in cube.all_cnodes():
                for place, value in zip(places, values.cnode_values(cnode), strict=True):
                    costs[place][metric.name][cnode.region.name] += int(value)


def read_tau(path: str, costs: Costs) -> None:
    profile = import_module("hatchet").GraphFrame.from_tau(path)
    for row in profile.dataframe.reset_index().fillna(0).to_dict("records"):
        place = f"{row.get('rank', 0)}.{row.get('thread', 0)}"
        for metric in profile.exc_metrics:
            costs[place][metric][row["name"]] += int(row[metric])
        costs[place]["visits"][row["name"]] += int(row["Calls"])


def main(path: str) -> None:
    costs: Costs = defaultdict(lambda: defaultdict(Counter))
    (read_cube if path.endswith(".cubex") else read_tau)(path, costs)
    json.dump(costs, sys.stdout)


main(sys.argv[1])

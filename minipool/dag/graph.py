"""Follows a DAG's dependencies in time proportional to their size, and without recursion."""

from minipool.dag.model import Dag, DagError, Dependency

CYCLE_NODES_SHOWN = 12


class Readiness:
    """Says which nodes are ready to start, as others finish."""

    def __init__(self, dag: Dag) -> None:
        self._dependencies = dag.dependencies
        self._parents_left = [len(dependency.parents) for dependency in dag.dependencies]
        self.parent_edges: list[list[Dependency]] = [[] for _ in dag.nodes]
        self.child_edges: list[list[int]] = [[] for _ in dag.nodes]
        for number, dependency in enumerate(dag.dependencies):
            for parent in dependency.parents:
                self.child_edges[parent].append(number)
            for child in dependency.children:
                self.parent_edges[child].append(dependency)
        self.unmet = [len(parent_edges) for parent_edges in self.parent_edges]

    def ready(self) -> list[int]:
        return [node for node, unmet in enumerate(self.unmet) if not unmet]

    def finish(self, node: int) -> list[int]:
        """Notes that a node is done. Returns the nodes that waited for this one last."""
        freed = []
        for number in self.child_edges[node]:
            self._parents_left[number] -= 1
            if not self._parents_left[number]:
                for child in self._dependencies[number].children:
                    self.unmet[child] -= 1
                    if not self.unmet[child]:
                        freed.append(child)
        return freed


def refuse_cycles(dag: Dag) -> None:
    graph = Readiness(dag)
    reached = graph.ready()
    for node in reached:
        reached += graph.finish(node)
    if len(reached) < len(dag.nodes):
        raise _cycle_error(dag, graph)


def _cycle_error(dag: Dag, graph: Readiness) -> DagError:
    """Names a cycle. Every blocked node has a blocked parent, so going up must come round."""
    node = next(node for node, unmet in enumerate(graph.unmet) if unmet)
    path: dict[int, Dependency] = {}
    while node not in path:
        path[node], node = next(
            (dependency, parent)
            for dependency in graph.parent_edges[node]
            for parent in dependency.parents
            if graph.unmet[parent]
        )
    upwards = list(path)
    cycle = upwards[upwards.index(node) :]
    names = [dag.nodes[member].name for member in (node, *reversed(cycle))]
    if len(names) > CYCLE_NODES_SHOWN:
        half = CYCLE_NODES_SHOWN // 2
        names[half:-half] = [f"({len(names) - 2 * half} more)"]
    cause = f"these nodes form a cycle, so none could start: {' -> '.join(names)}"
    last_line = max(path[member].origin for member in cycle)
    return DagError(f"{cause}; remove one of the dependencies", last_line)

"""Enumeration runs on the host, wherever the graph is."""

from gnnops.plans.graph import Graph, Plan, require_graph


def host_plan(graph: Graph) -> Plan:
    require_graph(graph)
    return graph.plan if graph.device.type == "cpu" else graph.to("cpu").plan

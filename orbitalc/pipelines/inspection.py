"""Describes a model's layers and prunable groups."""

from __future__ import annotations

from dataclasses import asdict

from orbitalc.analysis.cost import cost_of, count_parameters
from orbitalc.analysis.groups import Dependencies, analyze
from orbitalc.data import Provenance
from orbitalc.pipelines.artifact import Report
from orbitalc.pipelines.model_data import simulation_notes
from orbitalc.pipelines.source import Source


def describe(source: Source) -> Report:
    graph = source.graph
    layers = [
        {
            "name": graph.names[node],
            "operator": node.op.title,
            "shape": list(node.shape),
            "parameters": count_parameters(node.constants),
            "macs": node.op.macs(node),
        }
        for node in graph.nodes
    ]
    return {
        "model": source.name,
        "input_shape": list(graph.input.shape),
        "output_shapes": [list(node.shape) for node in graph.outputs],
        **asdict(cost_of(graph)),
        "layers": layers,
        "groups": describe_groups(analyze(graph)),
        "notes": simulation_notes(Provenance.from_metadata(graph.metadata)),
    }


def describe_groups(dependencies: Dependencies) -> list[Report]:
    names = dependencies.graph.names
    return [
        {
            "name": group.name,
            "width": group.width,
            "prunable": bool(group.removable.any()),
            "reason": group.reason,
            "layers": [
                {"name": names[layer], "filters": len(dependencies.made_by(layer))}
                for layer in group.layers
            ],
        }
        for group in dependencies.groups
    ]

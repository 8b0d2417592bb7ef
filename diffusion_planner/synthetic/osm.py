"""Write a lane graph as an Autoware Lanelet2 map."""

import itertools
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from pyproj import Transformer

from diffusion_planner.core.files import write_text
from diffusion_planner.synthetic.lane_graph import Bound, Lane, LaneGraph, StopLine, Strip
from diffusion_planner.synthetic.polylines import Array

# Map coordinates count from the south-west corner of this 100 km square of UTM zone 54 north.
_GRID, _UTM, _CORNER = "54SVE", "EPSG:32654", (400_000, 3_900_000)
_LIGHT_HEIGHT = 5.0

Member = tuple[str, int, str]  # kind, id, role


def write_map(graph: LaneGraph, folder: Path) -> None:
    """Write `lanelet2_map.osm` and `map_projector_info.yaml`, keeping lane and light ids."""
    osm = _Osm(graph)
    rules = _add_rules(osm, graph)
    for lane in graph.lanes.values():
        osm.lanelet(lane, "road", id=lane.id, rule=rules.get(lane.id), **_lane_tags(lane))
    for shoulder in graph.shoulders:
        osm.lanelet(shoulder, "road_shoulder", one_way="yes")
    for crosswalk in graph.crosswalks:
        osm.lanelet(crosswalk, "crosswalk", one_way="no", **{"participant:pedestrian": "yes"})
    for junction in graph.junctions:
        osm.way(junction.outline, type="intersection_area", area="yes")
    for border in graph.borders:
        osm.way(border, type="road_border")
    write_text(folder / "lanelet2_map.osm", osm.text())
    write_text(
        folder / "map_projector_info.yaml",
        f"projector_type: MGRS\nvertical_datum: WGS84\nmgrs_grid: {_GRID}\n",
    )


def _lane_tags(lane: Lane) -> dict[str, str]:
    tags = {"one_way": "yes", "speed_limit": f"{lane.speed_limit * 3.6:g}"}
    return tags | ({"turn_direction": lane.turn} if lane.turn else {})


def _add_rules(osm: "_Osm", graph: LaneGraph) -> dict[int, int]:
    """Add stop lines, lights and rights of way. Returns the regulatory element of each lane."""
    rules, line_of = {}, {}
    for line in graph.stop_lines:
        way = osm.way(line.points, type="stop_line")
        line_of |= dict.fromkeys(line.lanes, way)
        if (group := graph.lanes[line.lanes[0]].light) is not None:
            members = [("way", _add_light(osm, line), "refers"), ("way", way, "ref_line")]
            osm.relation(group, members, type="regulatory_element", subtype="traffic_light")
            rules |= dict.fromkeys(line.lanes, group)
    for junction in graph.junctions:
        yielding = [id for id in junction.lanes if graph.lanes[id].gives_way]
        if yielding:
            members = [
                ("relation", id, "yield" if id in yielding else "right_of_way")
                for id in junction.lanes
            ]
            members += [("way", way, "ref_line") for way in sorted({line_of[i] for i in yielding})]
            rule = osm.relation(None, members, type="regulatory_element", subtype="right_of_way")
            rules |= dict.fromkeys(junction.lanes, rule)
    return rules


def _add_light(osm: "_Osm", line: StopLine) -> int:
    """A lamp housing above the middle of a stop line."""
    span = line.points[1] - line.points[0]
    ends = line.points.mean(0) + np.outer([-0.6, 0.6], span / np.linalg.norm(span))
    return osm.way(
        ends, _LIGHT_HEIGHT, type="traffic_light", subtype="red_yellow_green", height="0.45"
    )


class _Osm:
    """Elements by id. Coinciding points become one node, and coinciding bounds one way."""

    def __init__(self, graph: LaneGraph) -> None:
        lights = [lane.light for lane in graph.lanes.values() if lane.light is not None]
        self.ids = itertools.count(max([*graph.lanes, *lights]) + 1)
        self.elevation = graph.elevation
        self.nodes: dict[tuple[float, float, float], int] = {}
        self.bounds: dict[tuple[int, ...], int] = {}
        self.ways: list[ElementTree.Element] = []
        self.relations: list[ElementTree.Element] = []

    def _node_ids(self, points: Array, above: float = 0.0) -> tuple[int, ...]:
        places = [(x, y, self.elevation + above) for x, y in points.round(3).tolist()]
        for place in places:
            if place not in self.nodes:
                self.nodes[place] = next(self.ids)
        return tuple(self.nodes[place] for place in places)

    def way(self, points: Array, above: float = 0.0, /, **tags: str) -> int:
        nodes, id = self._node_ids(points, above), next(self.ids)
        way = ElementTree.Element("way", id=str(id), version="1")
        way.extend([ElementTree.Element("nd", ref=str(node)) for node in nodes])
        self.ways.append(_tagged(way, tags))
        return id

    def _bound(self, bound: Bound) -> int:
        nodes = self._node_ids(bound.points)
        key = min(nodes, nodes[::-1])
        if key not in self.bounds:
            subtype = {"subtype": bound.subtype} if bound.subtype else {}
            self.bounds[key] = self.way(bound.points, type=bound.type, **subtype)
        return self.bounds[key]

    def relation(self, id: int | None, members: list[Member], /, **tags: str) -> int:
        id = next(self.ids) if id is None else id
        relation = ElementTree.Element("relation", id=str(id), version="1")
        for kind, ref, role in members:
            ElementTree.SubElement(relation, "member", type=kind, ref=str(ref), role=role)
        self.relations.append(_tagged(relation, tags))
        return id

    def lanelet(
        self,
        strip: Strip,
        subtype: str,
        id: int | None = None,
        rule: int | None = None,
        **tags: str,
    ) -> None:
        members = [
            ("way", self._bound(strip.left), "left"),
            ("way", self._bound(strip.right), "right"),
        ]
        if rule is not None:
            members.append(("relation", rule, "regulatory_element"))
        self.relation(id, members, type="lanelet", subtype=subtype, location="urban", **tags)

    def text(self) -> str:
        x, y, _ = np.array(list(self.nodes)).T
        to_degrees = Transformer.from_crs(_UTM, "EPSG:4326")
        latitudes, longitudes = to_degrees.transform(x + _CORNER[0], y + _CORNER[1])
        root = ElementTree.Element("osm", version="0.6", generator="diffusion-planner")
        ElementTree.SubElement(root, "MetaInfo", format_version="1", map_version="1")
        for (place, id), lat, lon in zip(self.nodes.items(), latitudes, longitudes, strict=True):
            node = ElementTree.SubElement(
                root, "node", id=str(id), version="1", lat=f"{lat:.10f}", lon=f"{lon:.10f}"
            )
            texts = (f"{value:.3f}" for value in place)
            _tagged(node, dict(zip(("local_x", "local_y", "ele"), texts, strict=True)))
        root.extend(self.ways + self.relations)
        ElementTree.indent(root)
        return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"


def _tagged(element: ElementTree.Element, tags: dict[str, str]) -> ElementTree.Element:
    for key, value in tags.items():
        ElementTree.SubElement(element, "tag", k=key, v=value)
    return element

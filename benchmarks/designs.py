"""The designs' closed forms beside 3D finite elements, on random proportions, and a PneuNet beside a published one.

Each figure is the closed form divided by the finite elements. `python -m benchmarks designs` takes over a minute.
"""

import itertools

import numpy as np
import skfem

from benchmarks.solid_fem import POISSON, Cell, extruded, section, torsion_constant
from softtwin.physics import Beam, HalfRound, PneuNet, Segment, Tube

MM = 1e-3
RUBBER = {"modulus": 1e6, "density": 1080.0}

# Mosadegh et al., Adv. Funct. Mater. 24(15), 2014, figures S5 and S6, as digitised in geojenks/gramian-map-workshop.
# The tip's shift (mm) is from their finite elements, and the blocked force (N) is measured. Pressures are in kPa.
PUBLISHED_TIP = {15: (-32.5, 50.9), 30: (-73.7, 48.9), 45: (-90.9, 27.3), 60: (-91.2, 12.7), 72: (-84.4, 2.6)}
PUBLISHED_FORCE = {19.8: 0.21, 34.9: 0.43, 55.0: 0.89, 72.7: 1.40}
PUBLISHED_LENGTH = 75.0
"""The length in mm of the circular arcs that pass through those tips."""


def circle(radius, center, count, stop=2 * np.pi):
    angles = np.linspace(0, stop, count + 1)
    return center + radius * np.column_stack([np.cos(angles), np.sin(angles)])


def tube_cell(tube):
    """Return a tube's cell, with only its first bore under pressure, and its torsion constant."""
    outer, bore, offset = tube.outer_radius / MM, tube.bore_radius / MM, tube.bore_offset / MM
    centers = circle(offset, (0, 0), tube.bores)[:-1, ::-1]

    def bore_at(points):
        inside = np.linalg.norm(points[:2].T[:, None] - centers, axis=-1) < bore * np.cos(np.pi / 40)
        return inside @ np.arange(1, tube.bores + 1)

    flat = section([circle(outer, (0, 0), 48), *(circle(bore, center, 40) for center in centers)], outer / 6)
    mesh = extruded(flat, outer / 4)
    bores = bore_at(mesh.p[:, mesh.t].mean(axis=1))[mesh.f2t]
    windings = [((mesh.f2t[1] >= 0) & (bores[0] != bores[1]), "hoop")] * tube.reinforced
    return Cell(mesh, bore_at, windings), torsion_constant(flat, bore_at)


def half_round_cell(design):
    inner, wall, floor = design.inner_radius / MM, design.wall / MM, design.floor / MM
    outer, spacing = inner + wall, min(wall, floor, inner / 3)
    ends = [((0, 0), (outer, 0)), ((outer, 0), (outer, floor)), ((0, floor), (inner, floor))]
    lines = [np.linspace(a, b, 2 + int(np.hypot(*np.subtract(a, b)) / spacing)) for a, b in ends]

    def chamber_at(points):
        return (points[1] > floor) & (np.hypot(points[0], points[1] - floor) < inner)

    flat = section([*(circle(radius, (0, floor), 32, np.pi) for radius in (outer, inner)), *lines], outer / 6)
    mesh = extruded(flat, outer / 4)
    x, y, z = mesh.p[:, mesh.facets].mean(axis=1)
    skin = (mesh.f2t[1] < 0) & (x > 1e-6) & (z > 1e-6) & (z < outer / 4 - 1e-6)
    return Cell(mesh, chamber_at, [(skin, "hoop"), (skin & (y < 1e-6), "z")]), torsion_constant(flat, chamber_at)


def pneunet_cell(design):
    """Return the cell from the middle of a chamber to the middle of a gap."""
    size = {name: value / MM for name, value in design if isinstance(value, float) and name not in RUBBER}
    side, roof = size["width"] / 2 - size["outer_wall"], size["height"] - size["outer_wall"]
    face, channel, floor = size["chamber_length"] / 2, size["channel"], size["floor"]

    def cuts(spacing, *edges):
        pairs = itertools.pairwise(np.unique([0, *edges]))
        return np.unique(np.concatenate([np.linspace(a, b, 1 + int(np.ceil((b - a) / spacing))) for a, b in pairs]))

    def chamber_at(points):
        x, y, z = points
        in_chamber = (x < side) & (y < roof) & (z < face - size["wall"])
        return (y > floor) & (in_chamber | ((x < channel / 2) & (y < floor + channel)))

    mesh = skfem.MeshHex.init_tensor(
        cuts(2.6, channel / 2, side, size["width"] / 2),
        cuts(2.6, floor, floor + channel, size["spine"], roof, size["height"]),
        cuts(4.0, face - size["wall"], face, face + size["gap"] / 2),
    )
    _, y, z = mesh.p[:, mesh.t].mean(axis=1)
    mesh = mesh.restrict(np.flatnonzero((z < face) | (y < size["spine"])))
    return Cell(mesh, chamber_at, [(mesh.p[1, mesh.facets].max(axis=0) < 1e-6, "z")]), np.nan


CELLS = {Tube: tube_cell, HalfRound: half_round_cell, PneuNet: pneunet_cell}


def ratios(design):
    """Return a segment's parameters at small strains, each divided by the finite elements' value."""
    (cell, torsion), segment = CELLS[type(design)](design), Segment.from_design(design, 1.0)
    bending, axial, moment, force = cell.linear()
    modulus, (rubber, chamber) = design.modulus, np.divide(cell.volumes, cell.length)
    found = {
        "EI": np.ravel(segment.bending_stiffness)[-1] / (modulus * bending * MM**4),
        "gain": segment.moment_per_pressure / (moment * MM**3),
        "GJ": segment.torsional_stiffness / (modulus / (2 + 2 * POISSON) * torsion * MM**4),
        "mass": segment.mass / (design.density * rubber * MM**2),
        "volume": design.chamber_volume(1.0) / (chamber * MM**2),
    }
    if isinstance(design, Tube):
        found |= {
            "EA": segment.axial_stiffness / (modulus * axial * MM**2),
            "force": segment.force_per_pressure / (force * MM**2),
        }
    return {name: value for name, value in found.items() if np.isfinite(value)}


def bend_ratio(design, pressure, steps=3):
    """Return the closed form's bend under this pressure, divided by that of the finite elements at large strains."""
    cell, beam = CELLS[type(design)](design)[0], Beam.from_design(design, 1.0)
    for share in np.linspace(0, 1, steps + 1)[1:]:
        curvature = cell.inflate(share * pressure / design.modulus, 0.01 * isinstance(design, PneuNet))
        if np.isnan(curvature):
            break
    return beam.moment_per_pressure * pressure / beam.bending_stiffness / (curvature / MM)


def random_tube(random, bores=1):
    """Bores of 0.2 to 0.75 of the radius, or as large as fit, in walls of at least 0.1 of it."""
    sine = np.sin(np.pi / bores)
    bore = random.uniform(2.0, 7.5 if bores == 1 else (9 * sine - 0.5) / (1 + sine))
    offset = random.uniform(0.3 * (9 - bore) if bores == 1 else (bore + 0.5) / sine, 9 - bore)
    return Tube(outer_radius=10 * MM, bore_radius=bore * MM, bore_offset=offset * MM, bores=bores, **RUBBER)


def random_half_round(random):
    """Walls of 0.12 to 0.5 of the chamber's radius, and floors of 0.5 to 2 walls."""
    wall = 8 * MM * random.uniform(0.12, 0.5)
    return HalfRound(inner_radius=8 * MM, wall=wall, floor=wall * 2 ** random.uniform(-1, 1), **RUBBER)


def random_pneunet(random):
    names = ["width", "height", "chamber_length", "gap", "wall", "outer_wall", "floor", "channel", "spine"]
    size = MM * random.uniform([12, 12, 5, 1, 1, 1.8, 1.2, 1.5, 2.6], [22, 22, 10, 3, 2, 3, 3, 2.2, 4.5])
    size[-1] += size[-3]
    return PneuNet(**dict(zip(names, size, strict=True)), **RUBBER)


def plain(tube, swelling):
    """Return the tube without fibres, working at this fraction of the pressure that balloons it."""
    limit = tube.modulus / 3 * np.log((tube.outer_radius - tube.bore_offset) / tube.bore_radius)
    return tube.replace(reinforced=False, working_pressure=swelling * limit)


def published_ratios():
    """Return the default PneuNet's bends and blocked forces, divided by the published ones."""
    beam = Beam.from_design(PneuNet(silicone="Elastosil M4601"), PUBLISHED_LENGTH * MM, gravity=0, radius=0)
    x, y = np.transpose(list(PUBLISHED_TIP.values()))
    bends = beam.equilibrium(1e3 * np.array(list(PUBLISHED_TIP))).angle(beam.length)
    forces = beam.contact(1e3 * np.array(list(PUBLISHED_FORCE)), (0, 0), (0, -1)).force[:, 1]
    return bends / (2 * np.arctan2(y, PUBLISHED_LENGTH + x)), -forces / list(PUBLISHED_FORCE.values())


def span(values):
    failed = f" ({np.isnan(values).sum()} of {len(values)} did not converge)" * bool(np.isnan(values).any())
    return f"{np.nanmin(values):.2f} to {np.nanmax(values):.2f}{failed}"


def main():
    random = np.random.default_rng(2024)
    families = {
        "Tube, one bore": [random_tube(random) for _ in range(20)],
        "Tube, two to four bores": [random_tube(random, 2 + k % 3) for k in range(21)],
        "Half-round": [random_half_round(random) for _ in range(20)],
        "PneuNet": [random_pneunet(random) for _ in range(20)],
    }
    for name, designs in families.items():
        found = [ratios(design) for design in designs]
        print(f"{name}: " + "; ".join(f"{key} {span([each[key] for each in found])}" for key in found[0]), flush=True)
        steps = 5 if name == "PneuNet" else 2
        bends = [bend_ratio(each, each.highest_pressure(MM) / 2, steps) for each in designs[:6]]
        print(f"  bend with the back stretched by a quarter: {span(bends)}", flush=True)
        if isinstance(designs[0], Tube):
            tubes = [plain(each, random.uniform(0.1, 0.6)) for each in designs[:8]]
            print(f"  bend without fibres: {span([bend_ratio(each, each.working_pressure) for each in tubes])}")
    thin = HalfRound(inner_radius=8 * MM, wall=MM, floor=MM, **RUBBER)
    for stretch in (0.075, 0.25):
        print(
            f"Thin half-round, stretched by {stretch}: {bend_ratio(thin, 2 * stretch * thin.highest_pressure(MM)):.1f}"
        )
    bends, forces = published_ratios()
    print(f"PneuNet over Mosadegh et al.: bend {bends.round(2)}, blocked force {forces.round(2)}")

"""A 3D finite-element solution for one repeating cell of a long actuator. It shares nothing with softtwin's formulas.

The rubber is neo-Hookean and nearly incompressible, on mixed elements with quadratic displacement and linear pressure.
The cell lies between two planes of symmetry, z = 0 and z = h, and x = 0 is a third. It is deformed by a displacement u,
and then bent as a whole, so that its deformation gradient is exactly

    F = diag(1, 1, 1 + ε + κ (y + u_y)) (I + ∇u),

where the extension ε and the curvature κ are unknowns too. The air is meshed as well, with the energy −P det F, so the
pressure follows every wall and acts on the end cap. Fibres and the strain-limiting layer are stiff membranes. A wall
that reaches the plane z = h touches its mirror image there. Lengths are in mm. The modulus is 1.
"""

import numpy as np
import skfem
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial import Delaunay
from skfem.helpers import dot, grad

POISSON = 0.49
SHEAR, LAME = 1 / (2 + 2 * POISSON), POISSON / ((1 + POISSON) * (1 - 2 * POISSON))
MEMBRANE = 300.0
"""The stiffness of fibres and layers, in units of the modulus times mm."""
CONTACT = 3.0
"""The force on a node for the square of its overlap with the next wall."""


class Cell:
    """Half of a cell. Each membrane is a mask of facets, with the direction of its fibres.

    `in_air` takes points (3, n), and returns 0 in the rubber, 1 in the chamber under pressure, and more in any other.
    """

    def __init__(self, mesh, in_air, membranes):
        tets = isinstance(mesh, skfem.MeshTet)
        quadratic, linear = (skfem.ElementTetP2, skfem.ElementTetP1) if tets else (skfem.ElementHex2, skfem.ElementHex1)
        self.basis = basis = skfem.Basis(mesh, quadratic(), intorder=4)
        self.size = 3 * basis.N + mesh.nvertices + 2
        regions = in_air(mesh.p[:, mesh.t].mean(axis=1))
        self.air, self.chamber = regions > 0, regions == 1
        self.volumes = 2 * basis.dx[~self.air].sum(), 2 * basis.dx[self.chamber].sum()
        self.solid = self._operator(basis, basis.with_element(linear()))
        self.membranes = []
        for facets, direction in membranes:
            faces = skfem.FacetBasis(mesh, quadratic(), facets=np.flatnonzero(facets), intorder=2)
            along = (
                np.cross(faces.normals, [0, 0, 1], axisa=0)
                if direction == "hoop"
                else np.eye(3)["xyz".index(direction)]
            )
            self.membranes.append((self._operator(faces, faces.with_element(linear())), along))

        x, _, z = basis.doflocs
        self.length = z.max()
        fixed = np.zeros(self.size, bool)
        fixed[: basis.N] = np.isclose(x, 0)
        fixed[basis.N] = True
        fixed[2 * basis.N : 3 * basis.N] = np.isclose(z, 0) | np.isclose(z, self.length)
        fixed[3 * basis.N : -2] = ~np.isin(np.arange(mesh.nvertices), mesh.t[:, ~self.air])
        self.free = np.flatnonzero(~fixed)
        self.state = np.zeros(self.size)

    def linear(self):
        """Return EI, EA, and the moment and force for each unit of pressure, at small strains."""
        rest = np.zeros(self.size)
        (unloaded, tangent), loads = self._system(rest, 0.0), np.zeros((self.size, 3))
        loads[-2, 0] = loads[-1, 1] = self.length / 2
        loads[:, 2] = unloaded - self._system(rest, 1.0, False)[0]
        (stretch, cross, pushed), (_, flexibility, bent) = self._solve(tangent, loads)[-2:]
        axial = stretch - cross**2 / flexibility
        return 1 / flexibility, 1 / axial, bent / flexibility, (pushed - cross * bent / flexibility) / axial

    def inflate(self, pressure, damping=0.0):
        """Return the curvature at this pressure, by Newton's method from the last solution, or NaN.

        `damping` fades with the step, and keeps a thin wall from wrinkling on the way.
        """
        moved, displacements = 0.5, 1.0 * (np.arange(self.size) < 3 * self.basis.N)
        for _ in range(25):
            residual, tangent = self._system(self.state, pressure)
            step = self._solve(tangent + sparse.diags_array(damping * moved * displacements), -residual)
            moved = abs(step * displacements).max()
            self.state += step * min(1, 0.4 / moved)
            if moved < 2e-2:
                return self.state[-1]
        return np.nan

    def _solve(self, tangent, loads):
        out, matrix = np.zeros(loads.shape), tangent[self.free][:, self.free].tocsc()
        out[self.free] = splu(matrix, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.0).solve(loads[self.free])
        return out

    def _operator(self, basis, linear):
        """Return the matrices from an element's unknowns to (∇u, u_y, p, ε, κ) at its points, with their places."""
        count, nodes = basis.Nbfun, self.basis.N
        values = np.stack([each[0] for each in basis.basis], axis=-1)
        slopes = np.moveaxis(np.stack([each[0].grad for each in basis.basis], axis=-1), 0, 2)
        matrix = np.zeros((*basis.dx.shape, 13, 3 * count + linear.Nbfun + 2))
        for axis in range(3):
            matrix[..., 3 * axis : 3 * axis + 3, axis * count : (axis + 1) * count] = slopes
        matrix[..., 9, count : 2 * count] = values
        matrix[..., 10, 3 * count : -2] = np.stack([each[0] for each in linear.basis], axis=-1)
        matrix[..., 11, -2] = matrix[..., 12, -1] = 1
        last = np.full((2, len(basis.dx)), [[self.size - 2], [self.size - 1]])
        unknowns = np.vstack(
            [*(basis.element_dofs + k * nodes for k in range(3)), linear.element_dofs + 3 * nodes, last]
        )
        return matrix, unknowns.T, basis.dx, np.asarray(basis.global_coordinates()[1])

    def _system(self, state, pressure, with_tangent=True):
        """Return the energy's gradient, and its Hessian by complex steps."""
        rubber = ~self.air[:, None]

        def bulk(gradient, p):
            cofactor = np.cross(gradient[..., [1, 2, 0], :], gradient[..., [2, 0, 1], :])
            shear = np.where(rubber, SHEAR, 1e-3)
            volume = (gradient[..., 0, :] * cofactor[..., 0, :]).sum(axis=-1)
            hydrostatic = np.where(rubber, p, -pressure * self.chamber[:, None]) + shear * (volume - 2)
            stress = shear[..., None, None] * gradient + hydrostatic[..., None, None] * cofactor
            return stress, rubber * (volume - 1 - p / LAME)

        def membrane(along):
            def law(gradient, p):
                fibre = (gradient * along[..., None, :]).sum(axis=-1)
                tension = MEMBRANE * ((fibre**2).sum(axis=-1, keepdims=True) - 1) / 2
                return (tension * fibre)[..., None] * along[..., None, :], 0 * p

            return law

        residual, tangent = np.zeros(self.size), sparse.csr_array((self.size, self.size))
        for (matrix, unknowns, weights, y), law in [
            (self.solid, bulk),
            *((op, membrane(t)) for op, t in self.membranes),
        ]:
            local = (matrix @ state[unknowns][:, None, :, None])[..., 0]
            np.add.at(
                residual, unknowns, np.einsum("eq,eqi,eqij->ej", weights, _forces(local, y, law), matrix, optimize=True)
            )
            if with_tangent:
                second = np.stack([_forces(local + 1e-20j * unit, y, law).imag for unit in np.eye(13)], axis=-1) * 1e20
                flat = matrix.reshape(len(matrix), -1, matrix.shape[-1])
                blocks = flat.swapaxes(1, 2) @ (weights[..., None, None] * second @ matrix).reshape(flat.shape)
                rows, columns = np.broadcast_arrays(unknowns[:, :, None], unknowns[:, None, :])
                tangent += sparse.csr_array((blocks.ravel(), (rows.ravel(), columns.ravel())), tangent.shape)
        along_z = np.arange(2 * self.basis.N, 3 * self.basis.N)
        overlap, contact = (self.basis.doflocs[2] + state[along_z] - self.length).clip(0), np.zeros(self.size)
        contact[along_z] = 2 * CONTACT * overlap
        residual[along_z] += CONTACT * overlap**2
        return residual, tangent + sparse.diags_array(contact)


def _forces(local, y, law):
    """Return the derivatives of the energy density by (∇u, u_y, p, ε, κ)."""
    straight = np.eye(3) + local[..., :9].reshape(*local.shape[:-1], 3, 3)
    height, curvature = y + local[..., 9], local[..., 12]
    scale = np.ones_like(straight[..., :1])
    scale[..., 2, 0] += local[..., 11] + curvature * height
    stress, constraint = law(scale * straight, local[..., 10])
    axial = (stress[..., 2, :] * straight[..., 2, :]).sum(axis=-1)
    others = np.stack([axial * curvature, constraint, axial, axial * height], axis=-1)
    return np.concatenate([(scale * stress).reshape(*local.shape[:-1], 9), others], axis=-1)


def section(outlines, spacing):
    """Mesh the half x ≥ 0 of a convex section. Its edges and holes are dense rows of points (n, 2)."""
    edge = np.vstack(outlines)
    edge = np.unique(edge[edge[:, 0] > -1e-9].round(9), axis=0)
    grid = np.mgrid[0 : edge[:, 0].max() : spacing, edge[:, 1].min() : edge[:, 1].max() : spacing].reshape(2, -1).T
    clear = np.linalg.norm(grid[:, None] - edge, axis=-1).min(axis=1) > 0.6 * spacing
    points = np.vstack([edge, grid[clear & (Delaunay(edge).find_simplex(grid, tol=1e-6) >= 0)]])
    triangles = Delaunay(points).simplices
    sides = points[triangles[:, 1:]] - points[triangles[:, :1]]
    return skfem.MeshTri(points.T.copy(), triangles[abs(np.linalg.det(sides)) > 1e-6].T.copy())


def extruded(mesh, length):
    """Return one layer of tetrahedra over a section."""
    return (mesh * skfem.MeshLine(np.array([0.0, length]))).to_meshtet()


def torsion_constant(mesh, in_air):
    """Return Saint-Venant's J of the rubber in a half section, from its warping function."""
    rubber = mesh.restrict(np.flatnonzero(in_air(mesh.p[:, mesh.t].mean(axis=1)) == 0))
    basis = skfem.Basis(rubber, skfem.ElementTriP2())
    stiffness = skfem.BilinearForm(lambda u, v, _: dot(grad(u), grad(v))).assemble(basis)
    load = skfem.LinearForm(lambda v, w: w.x[1] * grad(v)[0] - w.x[0] * grad(v)[1]).assemble(basis)
    warping = skfem.solve(*skfem.condense(stiffness, load, D=np.flatnonzero(np.isclose(basis.doflocs[0], 0))))
    return 2 * (skfem.Functional(lambda w: dot(w.x, w.x)).assemble(basis) - load @ warping)

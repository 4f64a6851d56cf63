"""Where arrays live. Every device has its own rows of a batch, and a group shares one state."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from vlmo_jax.errors import UserError

SHARDINGS = ("data", "full", "hybrid")
FSDP = "fsdp"
AXES = "replica", FSDP


def make_mesh(devices: Sequence[Any] | None = None, sharding: str = "data", group: int = 0) -> Mesh:
    """A group is one device, all of them or, for `hybrid`, `group`: by default a slice or node."""
    devices = devices or jax.devices()
    # JAX gives the GPUs of one node, like the chips of one TPU slice, the same slice_index.
    slices = len({getattr(device, "slice_index", 0) for device in devices})
    hosts = len({device.process_index for device in devices})
    per_slice = len(devices) // slices
    near = per_slice if slices > 1 else len(devices) // hosts
    members = {"data": 1, "full": len(devices), "hybrid": group or near}[sharding]
    if sharding == "hybrid" and per_slice % members:
        raise UserError(f"shard_group {members} must divide the {per_slice} devices of a slice.")

    if slices == 1:
        shape = len(devices) // members, members
        grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    else:
        inside = min(members, per_slice)
        across = (1, slices) if members > per_slice else (slices, 1)
        grid = mesh_utils.create_hybrid_device_mesh(
            (per_slice // inside, inside), across, devices, allow_split_physical_axes=True
        )
    return Mesh(grid, AXES)


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def batch_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(AXES))


def fsdp_shardings(tree: Any, mesh: Mesh) -> Any:
    """Shardings that cut each matrix along its longest axis that a group's size divides."""
    members = mesh.shape[FSDP]

    def sharding(leaf: jax.ShapeDtypeStruct) -> NamedSharding:
        axes = [axis for axis, size in enumerate(leaf.shape) if size % members == 0]
        if members == 1 or leaf.ndim < 2 or not axes:
            return replicated(mesh)
        longest = max(axes, key=leaf.shape.__getitem__)
        return NamedSharding(mesh, PartitionSpec(*[None] * longest, FSDP))

    return jax.tree.map(sharding, tree)

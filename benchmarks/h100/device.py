"""An H100 to compile for. It needs `jax[cuda13]` and no card, and uses a private part of JAX."""

import functools
import os

import jax
from jax._src import xla_bridge

from benchmarks.h100.recording import Recorded

# The SXM5 card with 80 GB, in the text form of XLA's GpuTargetConfigProto.
_SPECIFICATION = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  core_count: 132
  fpus_per_core: 128
  clock_rate_ghz: 1.98
  device_memory_size: 84942979072
  memory_bandwidth: 3352320000000
  l2_cache_size: 52428800
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  registers_per_block_limit: 65536
  registers_per_core_limit: 65536
  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  thread_dim_limit_x: 1024
  thread_dim_limit_y: 1024
  thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
  driver_version: "13.0.0"
  runtime_version: "13.0.0"
  dnn_version: "9.10.0"
}
"""


def without_a_card() -> None:
    """Call this before JAX first looks for devices. Whatever is run then runs on the CPU."""
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    jax.config.update("jax_platforms", "cpu")


def compile_for_h100(program: Recorded) -> jax.stages.Compiled:
    """The program as XLA optimises it for one card. It can be read, but not run."""
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=_card()) for x in program.shapes]
    with jax.enable_x64(program.x64):
        return jax.jit(program.run).lower(*shapes).compile(compiler_options=program.options)


@functools.cache
def _card() -> jax.sharding.NamedSharding:
    jax.devices()  # This loads the plugins.
    if "cuda" not in xla_bridge._topology_factories:
        raise SystemExit('Compiling for an H100 needs: pip install ".[cuda]"')
    describe = xla_bridge._topology_factories["cuda"]
    topology = describe("", target_config=_SPECIFICATION, topology="1x1x1")
    mesh = jax.sharding.Mesh(topology._make_compile_only_devices(), ("card",))
    return jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())

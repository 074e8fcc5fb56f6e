"""Triton's kernels in its interpreter and its compiler, and counts of what would be launched."""

import os
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from unittest.mock import patch

import pytest
from torch.utils._python_dispatch import TorchDispatchMode

needs_triton = pytest.mark.skipif(find_spec("triton") is None, reason="needs Triton")


class Operations(TorchDispatchMode):
    """Counts operations, and those of them that on a GPU would wait for it or copy from the host."""

    WAITING = ("_local_scalar_dense", "is_nonzero", "nonzero", "masked_select", "unique", "lift_fresh")

    def __init__(self):
        super().__init__()
        self.all = self.waiting = self.kernels = 0
        self.uncounted, Operations.active = False, self

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.all += 1
        self.kernels += not (
            self.uncounted
            or operation.is_view
            or "empty" in operation.name()
            or "_unsafe_view" in operation.name()
        )
        self.waiting += any(name in operation.name() for name in self.WAITING)
        return operation(*args, **kwargs or {})


@contextmanager
def kernels_as_one_launch():
    """For the active `Operations`, in the interpreter."""
    from triton.runtime.interpreter import GridExecutor

    def count_as_one(self, *arguments, **options):
        Operations.active.uncounted = True
        run(self, *arguments, **options)
        Operations.active.uncounted = False
        Operations.active.kernels += 1

    run = GridExecutor.__call__
    with patch.object(GridExecutor, "__call__", count_as_one):
        yield


def in_the_interpreter(module):
    """Runs the module's `check_triton_in_the_interpreter`. The setting is read as kernels are defined."""
    code = f"import {module} as tests; tests.check_triton_in_the_interpreter()"
    subprocess.run([sys.executable, "-c", code], env={**os.environ, "TRITON_INTERPRET": "1"}, check=True)


def compile_for(capability, kernel, types, default, **constants):
    import triton
    from triton.backends.compiler import GPUTarget

    signature = {
        name: "constexpr" if name in constants else types.get(name, default) for name in kernel.arg_names
    }
    source = triton.compiler.ASTSource(kernel, signature, constants)
    assert triton.compile(source, target=GPUTarget("cuda", capability, 32)).asm["cubin"]

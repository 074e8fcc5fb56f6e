"""Triton's kernels in its interpreter and its compiler, and counts of what would be launched."""

import os
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from unittest.mock import patch

import pytest

from tests.simulated_device import counted

needs_triton = pytest.mark.skipif(find_spec("triton") is None, reason="needs Triton")


@contextmanager
def counted_with_triton():
    """`counted`, in the interpreter: a kernel runs on the simulated device's tensors, as one launch."""
    from triton.runtime.interpreter import GridExecutor

    def launch(self, *arguments, **options):
        counts.launches += 1
        run(self, *(getattr(each, "host", each) for each in arguments), **options)

    run = GridExecutor.__call__
    with patch.object(GridExecutor, "__call__", launch), counted() as counts:
        yield counts


def in_the_interpreter(module):
    """Runs the module's `check_triton_in_the_interpreter`. The setting is read as kernels are defined."""
    code = f"import tests.simulated_device as s, {module} as t; s.register(); t.check_triton_in_the_interpreter()"
    subprocess.run([sys.executable, "-c", code], env={**os.environ, "TRITON_INTERPRET": "1"}, check=True)


def compile_for(capability, kernel, types, default, **constants):
    import triton
    from triton.backends.compiler import GPUTarget

    signature = {
        name: "constexpr" if name in constants else types.get(name, default) for name in kernel.arg_names
    }
    source = triton.compiler.ASTSource(kernel, signature, constants)
    assert triton.compile(source, target=GPUTarget("cuda", capability, 32)).asm["cubin"]

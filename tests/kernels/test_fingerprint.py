"""A cached kernel is never stale, however it reaches the helper or constant that has changed."""

import os
import subprocess
import sys

HELPER = """
from stream_outlier.kernels.jit import kernel

OFFSET = {offset}

@kernel
def double(x):
    return {factor} * x
"""
MAIN = """
import plugin.parts.helper
from plugin.parts import OFFSET, helper
from stream_outlier.kernels.jit import kernel
from .parts.helper import double

@kernel
def relative(x):
    return double(x)

@kernel
def from_package(x):
    return x + OFFSET

@kernel
def by_module(x):
    return x + helper.OFFSET

@kernel
def by_dotted_path(x):
    return x + plugin.parts.helper.OFFSET

kernels = relative, from_package, by_module, by_dotted_path
print(*(each(10) for each in kernels))
print(sum(sum(each.dispatcher.stats.cache_hits.values()) for each in kernels))
"""


def test_a_changed_helper_or_constant_recompiles_the_kernels_that_use_it_and_no_others(tmp_path):
    parts = tmp_path / "plugin" / "parts"
    parts.mkdir(parents=True)
    (parts / "__init__.py").write_text("from .helper import OFFSET")
    (parts.parent / "main.py").write_text(MAIN)
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def results_and_cache_hits(**helper):
        (parts / "helper.py").write_text(HELPER.format(**helper))
        command = [sys.executable, "-B", "-m", "plugin.main"]
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True).splitlines()

    assert results_and_cache_hits(factor=2, offset=1) == ["20 11 11 11", "0"]
    assert results_and_cache_hits(factor=2, offset=5) == ["20 15 15 15", "1"]
    assert results_and_cache_hits(factor=3, offset=5) == ["30 15 15 15", "3"]


def test_a_kernel_is_compiled_anew_when_the_fields_of_its_argument_change_places(tmp_path):
    (tmp_path / "main.py").write_text(
        "from shape import Box\n"
        "from stream_outlier.kernels.jit import kernel\n"
        "@kernel\n"
        "def width_of(box):\n"
        "    return box.width\n"
        "print(width_of(Box(width=1, height=2)))\n"
    )
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for fields in "width height", "height width":
        shape = f"from collections import namedtuple\nBox = namedtuple('Box', '{fields}')\n"
        (tmp_path / "shape.py").write_text(shape)
        command = [sys.executable, "-B", "main.py"]
        assert subprocess.check_output(command, cwd=tmp_path, env=env, text=True) == "1\n"

"""Builds the optional kernel. All else about the package is in pyproject.toml."""

import sysconfig
from glob import glob

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildKernel(build_ext):
    def build_extension(self, extension):
        # A fused multiply-add rounds once where NumPy rounds twice, and the two must agree.
        extension.extra_compile_args = (
            ["/std:c11", "/fp:precise"]
            if self.compiler.compiler_type == "msvc"
            else ["-O3", "-g0", "-ffp-contract=off", "-fno-trapping-math"]
        )
        super().build_extension(extension)


KERNEL = Extension(
    "conformal._kernels._native",
    ["conformal/_kernels/c/module.c"],
    depends=glob("conformal/_kernels/c/*.h"),
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    py_limited_api=True,
    optional=True,
)

if sysconfig.get_config_var("Py_GIL_DISABLED"):  # such a Python has no stable ABI
    setup()
else:
    setup(
        ext_modules=[KERNEL],
        cmdclass={"build_ext": BuildKernel},
        options={"bdist_wheel": {"py_limited_api": "cp311"}},
    )

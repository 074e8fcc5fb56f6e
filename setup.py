"""Adds the top-level configs/ to the package, which setup.cfg cannot combine with finding packages."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["pcfg_torch*"]), "pcfg_torch.configs"],
    package_dir={"pcfg_torch": "pcfg_torch", "pcfg_torch.configs": "configs"},
)

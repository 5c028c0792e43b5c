"""Puts ``zoo_configs/`` and ``demos/`` inside the package, so that an installed copy needs no checkout."""

from setuptools import find_packages, setup

BUNDLED = {"sb3_silfd.bundled.zoo_configs": "zoo_configs", "sb3_silfd.bundled.demos": "demos"}

setup(
    packages=[*find_packages(include=["sb3_silfd*"]), *BUNDLED],
    package_dir=BUNDLED,
    package_data={name: ["*.yml", "**/*.npz"] for name in BUNDLED},
)

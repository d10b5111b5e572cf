from pathlib import Path
from runpy import run_path

from setuptools import find_packages, setup

CONFIG_PACKAGES = [
    f"eigencontour_d2.{'.'.join(folder.parts)}"
    for folder in [Path("configs"), *Path("configs").glob("[!_]*")]
    if folder.is_dir()
]

setup(
    name="eigencontour_d2",
    version=run_path("eigencontour_d2/__init__.py")["__version__"],
    description="Eigencontour instance segmentation and contour grouping for detectron2",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=["eigencontour_d2*"]) + CONFIG_PACKAGES,
    package_dir={"eigencontour_d2.configs": "configs"},
    package_data={"eigencontour_d2": ["py.typed"], "": ["*.yaml"]},
    # detectron2 is not on PyPI. It is compiled for one torch, which pip must not replace.
    install_requires=[
        "anyascii",
        "filelock>=3.13",
        "imagecodecs",
        "matplotlib",
        "numba>=0.59",
        "numpy",
        "opencv-python",
        "pillow>=10.1",
        "pycocotools>=2.0.11",
        "pyyaml",
        "scikit-learn",
        "scipy",
        "shapely>=2.1",
        "threadpoolctl>=3",
        "tifffile>=2024.8",
        "tqdm",
    ],
    extras_require={
        "gis": ["rasterio"],
        "imagej": ["roifile"],
        "onnx": ["onnx", "onnxruntime"],
        "train": ["timm>=1.0"],
    },
    entry_points={"console_scripts": ["eigencontour = eigencontour_d2.cli:main"]},
)

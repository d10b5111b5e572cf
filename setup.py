from pathlib import Path

from setuptools import find_packages, setup

CONFIG_PACKAGES = [
    f"eigencontour_d2.{'.'.join(folder.parts)}"
    for folder in [Path("configs"), *Path("configs").glob("[!_]*")]
    if folder.is_dir()
]

setup(
    name="eigencontour_d2",
    version="0.1.0",
    description="Eigencontour instance segmentation and contour grouping for detectron2",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=["eigencontour_d2*"]) + CONFIG_PACKAGES,
    package_dir={"eigencontour_d2.configs": "configs"},
    package_data={"eigencontour_d2": ["py.typed"], "": ["*.yaml"]},
    # detectron2 is not on PyPI, so it cannot be listed here.
    install_requires=[
        "fvcore",
        "matplotlib",
        "numba>=0.59",
        "numpy",
        "opencv-python",
        "pillow",
        "pycocotools>=2.0.11",
        "scikit-image",
        "scikit-learn",
        "scipy",
        "shapely>=2.1",
        "threadpoolctl>=3",
        "timm>=1.0",
        "torch>=2.4",
        "torchvision",
        "tqdm",
    ],
    extras_require={"onnx": ["onnx", "onnxruntime"]},
    entry_points={"console_scripts": ["eigencontour = eigencontour_d2.cli:main"]},
)

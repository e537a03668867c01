from pathlib import Path

from setuptools import setup

NAME = "robo_rl_ros"

setup(
    name=NAME,
    version="0.1.0",
    packages=[NAME],
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", [str(path) for path in Path("launch").glob("*.launch.py")]),
    ],
    entry_points={
        "console_scripts": [f"policy = {NAME}.policy_node:main", f"simulator = {NAME}.simulator_node:main"],
    },
)

"""What tests of a user's project and edits share."""

import json
import os
import subprocess

import tomlkit

from tests.support.models import normal, parse


def mixer(activation="Tanh", width=3):
    body = f"h = MatMul(x, w) y = {activation}(h)"
    return parse(f"(float[n, 10] x) => (float[n, {width}] y) {{ {body} }}", w=normal(10, width))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def append(path, text):
    path.write_text(path.read_text() + text)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def toml(path):
    return tomlkit.parse(path.read_text("utf-8-sig")).unwrap()


def plain_cargo(folder, *arguments):
    """In the dev profile. It must not warn."""
    environment = os.environ | {"RUSTC_BOOTSTRAP": "1"}  # for the unit graph
    done = subprocess.run(["cargo", *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stdout + done.stderr
    return done.stdout


def packages(folder):
    """As cargo reads them, by name."""
    command = ["cargo", "metadata", "--no-deps", "--offline", "--format-version=1"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {package["name"]: package for package in json.loads(done.stdout)["packages"]}

"""Random manifests and edits. The result is valid for cargo and keeps every edit, or nothing is written."""

import re
import shutil

import onnx
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import pyburnonnx
from pyburnonnx import OutputError
from pyburnonnx.files import write_files
from pyburnonnx.workbench.project.workspaces import project_around
from tests.support.edits import contents, mixer, packages, toml, write

BYTE_ORDER_MARK = "\ufeff"
GAPS = st.sampled_from(["", " ", "\n", "\n    ", " # mine, ]\n", "\n  # mine\u2028'\n", " # mine\n\n # mine\n"])
TABLES = [
    "[workspace.dependencies]\nserde = {\n  version = '1',  # mine\n  features = [],\n}\n",
    '[workspace.metadata.x]\nescapes = "\\e\\x41"\ntime = 07:32\nodd = nan\n',
    "[workspace.metadata.y]\ntext = '''\n[workspace]\n# text\nmembers = []\n'''\n",
    "[profile.release]\nlto = true\n# mine\n",
    "[patch.crates-io]\n",
]
PROFILES = [
    "",
    "[profile.dev]\ndebug = 1\n",
    "[profile.dev]\npackage.half.opt-level = 2\n",
    "[profile.dev]\npackage = { half = { opt-level = 2 } } # mine\n",
    "[profile.dev.package.'*']\nopt-level = 1\n",
    "[profile.dev.package]\n'pyburnonnx-kernels@0.1.0'.opt-level = 1\n",
]
ROOT_PACKAGE = ["[package]\nname = 'root'\n", *(f"[[bin]]\nname = '{x}'\npath = '{x}.rs'\n" for x in "xy")]


@st.composite
def saved(draw, text):
    """As some editor would."""
    text = text.removesuffix(draw(st.sampled_from(["", "\n"]))).replace("\n", draw(st.sampled_from(["\n", "\r\n"])))
    return draw(st.sampled_from(["", BYTE_ORDER_MARK])) + text


@st.composite
def workspaces(draw):
    names = draw(st.lists(st.sampled_from(['"a"', "'b'", '"./c"', '"d*"']), unique=True))
    items = ",".join(f"{draw(GAPS)}{name}{draw(GAPS)}" for name in names) + "," * (bool(names) and draw(st.booleans()))
    members = draw(st.sampled_from([f"members = [{items}{draw(GAPS)}]", f'"members"=[{items}]', "resolver = '3'"]))
    tables = [*draw(st.lists(st.sampled_from(TABLES), unique=True)), draw(st.sampled_from(PROFILES))]
    tables += ROOT_PACKAGE * draw(st.booleans())
    start = draw(st.sampled_from(["", "", "", f"workspace.{members}\n", f"workspace = {{ {members} }}\n"]))
    if start:
        tables = [table for table in tables if not ("{" in start and table.startswith("[workspace"))]
    else:
        tables.append(f"[workspace] # mine\n{members} # mine\n")
    return draw(saved(start + "".join(draw(st.permutations(tables)))))


def leaves(value, path=()):
    if isinstance(value, dict):
        return {leaf for key, inner in value.items() for leaf in leaves(inner, (*path, key))}
    return {leaf for x in value for leaf in leaves(x, path)} if isinstance(value, list) else {(*path, repr(value))}


def comments(text):
    return sorted(map(str.rstrip, re.findall("# mine.*", text)))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workspace").resolve()
    for name in ("a", "b", "c", "d", "new", "pyburnonnx-kernels"):
        write(folder / name, {"Cargo.toml": f"[package]\nname = '{name}'", "src/lib.rs": ""})
    return folder


@settings(max_examples=120, derandomize=True, deadline=None)
@given(workspaces())
@example('[workspace]\nmembers = [\n    "a"\n    # mine\n]\n')
@example('[workspace]\nresolver = "3"\n[profile.release]\n[workspace.dependencies]\nhalf = "2"\n')
@example(f"{BYTE_ORDER_MARK}[workspace]\n{TABLES[0]}")
def test_a_crate_joins_any_workspace(root, text):
    (manifest := root / "Cargo.toml").write_bytes(text.encode())
    members, settings = set(packages(root)), leaves(toml(manifest))
    write_files(project_around(root / "new").admitting(root / "new", has_kernels=True))
    result = manifest.read_bytes().decode()
    assert set(packages(root)) == members | {"new", "pyburnonnx-kernels"}
    assert leaves(toml(manifest)) >= settings and comments(result) == comments(text)
    assert any(name.startswith("pyburnonnx-kernels") for name in toml(manifest)["profile"]["dev"]["package"])
    assert result.startswith(BYTE_ORDER_MARK) == text.startswith(BYTE_ORDER_MARK)
    assert result.count("\r\n") == (result.count("\n") if "\r\n" in text else 0)
    assert project_around(root / "new").admitting(root / "new", has_kernels=True) == {}


def test_a_list_keeps_its_layout(root):
    write(root, {"Cargo.toml": '[workspace]\nmembers = [\n    "a" # first\n    # "b",\n] # end\n'})
    write_files(project_around(root / "new").admitting(root / "new", has_kernels=False))
    expected = '[workspace]\nmembers = [\n    "a", # first\n    # "b",\n    "new"\n] # end\n'
    assert (root / "Cargo.toml").read_text() == expected


# Each replaces the first match of a pattern.
MANIFEST_EDITS = [
    (r"\A", "# mine\n"),
    (r'version = "0.1.0.*"', 'version = "2.0.0"'),
    (r'name = "mixer"', 'name = "my-mixer"'),
    (r'(path = "examples/run.rs")', r'\1\nrequired-features = ["flex"] # mine'),
    (r'("burn/extension")\]', r'\1 # mine\n  # mine\n  , "burn/optim"\n  # mine\n]'),
    (r"\ncuda = .*", ""),
    (r"(\[features\])", r'\1\nfast = ["pyburnonnx-kernels/mine"]'),
    (r'(burn = .*)"std"\] }', r'\1"std", "train"], # mine\n}'),
    (r"\nburn-store = .*", '\nburn-store = "0.22"'),
    (r'\nhalf = "2"', r'\nhalf.version = "2" # mine\nserde = "1"\nhalf.features = ["serde"]'),
    (r"(\[dependencies\])", r'\1\nburn-flex = "0.22"'),
    (r"(pyburnonnx-kernels = .*)", r"\1 # mine"),
    (
        r"(?s)\npyburnonnx-kernels = { (.*?), (.*?) }(.*)",
        r"\3\n[dependencies.pyburnonnx-kernels]\n\1\n\2\nfeatures = []\n",
    ),
    (r"\Z", "\n[dependencies.log]\nversion = '0.4'\n# mine\n"),
    (r"\Z", "\n[[example]]\nname = 'mine'\npath = 'src/mine.rs'\n"),
    (r"\Z", "\n[target.'cfg(unix)'.dependencies]\nlibc = '0.2'\n"),
]
FILES = ["src/lib.rs", "README.md", ".gitignore", ".cargo/config.toml", "src/mine.rs"] * 3 + ["src/model.rs"]
CHANGES = [{"kernels": False}, {"burn_version": "0.21"}, {"wasm": True}, {"simplify": False}]


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pristine")
    onnx.save(mixer(), folder / "mixer.onnx")
    pyburnonnx.crate(folder / "mixer.onnx", folder / "mixer")
    write(folder, {"mixer/src/mine.rs": "\n"})
    return folder / "mixer"


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.data())
def test_a_crate_keeps_any_edits(pristine, data):
    shutil.rmtree(crate := pristine.with_name("edited"), ignore_errors=True)
    manifest = shutil.copytree(pristine, crate) / "Cargo.toml"
    text = manifest.read_text()
    for pattern, replacement in data.draw(st.lists(st.sampled_from(MANIFEST_EDITS), unique=True, min_size=2)):
        text = re.sub(pattern, replacement, text, count=1)
    manifest.write_bytes(data.draw(saved(text)).encode())
    packages(crate)
    added = dict.fromkeys(data.draw(st.lists(st.sampled_from(FILES), max_size=3)), '# mine "\u2028"')
    for name, line in added.items():
        lines = (crate / name).read_text().split("\n")
        lines.insert(data.draw(st.integers(0, len(lines))), line)
        (crate / name).write_bytes(data.draw(saved("\n".join(lines))).encode())
    if is_lost := data.draw(st.integers(0, 7)) == 7:
        (crate / "pyburnonnx.lock").unlink()
    before, edited, original = contents(crate), leaves(toml(manifest)), leaves(toml(pristine / "Cargo.toml"))
    try:
        pyburnonnx.crate(pristine.with_suffix(".onnx"), crate, **data.draw(st.sampled_from(CHANGES)))
    except OutputError as error:
        assert contents(crate) == before
        assert is_lost or "src/model.rs" in added or "would need" in str(error)
        return
    packages(crate)
    result = leaves(toml(manifest))
    assert result >= edited - original and not result & (original - edited)
    assert comments(manifest.read_text()) == comments(text)
    assert all(line in (crate / name).read_text() for name, line in added.items())

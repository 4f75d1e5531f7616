"""A generated model is a Burn module like any other: it saves and loads with Burn's stores."""

from itertools import pairwise

import numpy as np

from pyburnonnx import ModelGen
from pyburnonnx.modelgen import settings_from
from pyburnonnx.names import identifier
from pyburnonnx.parity.samples import Sampler
from pyburnonnx.targets import literals
from pyburnonnx.workbench.recording import Recorder
from tests.support.blocks import decoder, residual
from tests.support.models import ROOT, Case, normal, parse
from tests.support.programs import cargo
from tests.support.projects import write_project

WIDE = 2**13  # with 32 rows, such a matrix is a projection


def dense(dtype, *widths, **settings):
    element = {np.float32: "float", np.float16: "float16"}[dtype]
    body = " ".join(f"h{k} = MatMul(x{k}, w{k}) x{k + 1} = Tanh(h{k})" for k in range(len(widths) - 1))
    weights = {f"w{k}": normal(*shape, dtype=dtype) / 16 for k, shape in enumerate(pairwise(widths))}
    model = parse(f"({element}[1, {widths[0]}] x0) => (x{len(widths) - 1}) {{ {body} }}", **weights)
    return Case("dense", model, {}, settings)


CASES = [
    dense(np.float32, 32, WIDE, 32, 3),
    dense(np.float32, 32, WIDE, 32, 3, kernels=True),
    dense(np.float32, 512, 512),
    dense(np.float16, 4, 5, 3),
    decoder(2),
    residual(kernels=True),
]


def write_checks(folder, cases):
    """A crate with a test for each case."""
    recorder, lines = Recorder(), ["#[cfg(test)] mod stores;"]
    for k, case in enumerate(cases):
        generator = ModelGen(settings_from(case.settings)).input(case.model).name(f"m{k}").out_dir(folder / "src")
        files = generator.run_from_cli()[:1]
        (conversion,) = generator.conversions
        if conversion.source.only_f32:
            files += generator.weights("f16").out_dir(folder / "f16").run_from_cli()[:1]
        feed, program = Sampler(case.model, conversion).first(case.inputs), conversion.program
        ports = zip(program.inputs, program.body.parameters)
        inputs = ", ".join(recorder.argument(feed[port.name], port, literals.type_of(x)) for port, x in ports)
        outputs = [f"y.{n}" for n in range(len(program.outputs))] if len(program.outputs) > 1 else ["y"]
        lines.append(f"""pub mod m{k};
            #[test] fn {identifier(case.name)}_{k}() {{
                use {{burn::prelude::*, burn::tensor::DType, m{k}::Model, stores::data}};
                let files = [{", ".join(literals.string(str(file)) for file in files)}];
                stores::check(Model::new, |file, device| Model::from_file(file, device), &files, |model, device| {{
                    let y = model.forward({inputs});
                    vec![{", ".join(f"{y}.into_data()" for y in outputs)}]
                }});
            }}""")
    sources = {"lib.rs": "\n".join(lines), "stores.rs": (ROOT / "tests/support/stores.rs").read_text()}
    write_project(folder, "stores", sources | recorder.files)


def test_saving_and_loading_into_new_and_loaded_models(tmp_path):
    write_checks(tmp_path, CASES)
    done = cargo(tmp_path, "test", "--lib")
    assert f"{len(CASES)} passed" in done.stdout and "warning" not in done.stderr

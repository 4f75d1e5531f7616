"""Calls `try_forward` of many models, which one program serves."""

import json
import shutil

import numpy as np

from pyburnonnx._runner import Program
from pyburnonnx.emit.interface.fields import Fields
from pyburnonnx.files import write_files
from pyburnonnx.parity import cache, wire
from pyburnonnx.targets.target import Target
from rust_templates import render
from tests.support.programs import cargo
from tests.support.projects import BURN, write_project

MAIN = """
mod wire;
use wire::{Value, Wire};

fn main() {
    let [_, number, weights] = std::env::args().collect::<Vec<_>>().try_into().unwrap();
    match number.as_str() { ARMS _ => unreachable!() }
}

/// The error as JSON, or nothing.
fn verdict(error: Option<[String; 4]>) -> Value {
    Value::Text(error.map_or(String::new(), |parts| format!("{parts:?}")))
}
"""
# The reply is the verdict, then the state, then the outputs if there are any.
ARM = """
"{k}" => wire::serve(|device| m{k}::Model{backend}::from_file(&weights, device), |model, values, device| {{
    {state}
    let result = model.try_forward(m{k}::named_values::Inputs {{ {inputs} }}{state_argument});
    let error = result.as_ref().err().map(|e| [e.input.into(), e.got.clone(), e.needs.clone(), e.to_string()]);
    let mut reply = vec![verdict(error), {kept}];
    if let Ok(outputs) = result {{ reply.extend::<Vec<Value>>(vec![{outputs}]); }}
    reply
}}),
"""


class Refused(Exception):
    """An `InputError`, and the state after it."""

    def __init__(self, input, got, needs, message, state):
        super().__init__(message)
        self.input, self.got, self.needs, self.state = input, got, needs, state


class Panic(Exception):
    pass


class Served:
    def __init__(self, conversion, executable, number):
        self.conversion, self._executable, self._number = conversion, executable, number
        self.fields = Fields(conversion.program, Target(conversion.settings))
        self._program = None

    def __call__(self, given):
        """The outputs, and the state afterwards under the names of its inputs. Arrays go in whatever their dtype."""
        arguments = [str(self._number), str(self._executable.with_name(f"m{self._number}.bpk"))]
        program, self._program = self._program or Program(self._executable, arguments), None
        values = [_encoded(given[field.port.name]) for field in self.fields.parameters.values()]
        reply = wire.exchange(program, values)
        self._program = program
        if reply["panic"] is not None:
            raise Panic(reply["panic"])
        verdict, *results = reply["outputs"]
        ports = [field.port for field in (*self.fields.state.values(), *self.fields.outputs.values())]
        named = {port.name: wire.decode(value, port) for port, value in zip(ports, results)}
        if error := verdict["Text"]:
            raise Refused(*json.loads(error), named)
        return named

    def arm(self):
        positions = {field.place: k for k, field in enumerate(self.fields.parameters.values())}

        def decoded(fields):
            return ", ".join(f"{x.name}: Wire::decode(values[{positions[x.place]}].clone(), device)" for x in fields)

        k, state = self._number, self.fields.state.values()
        return ARM.format(
            k=k,
            backend="::<wire::Backend>" if BURN == "0.21" else "",
            state=f"let mut state = m{k}::named_values::State {{ {decoded(state)} }};" if state else "",
            state_argument=", &mut state" if state else "",
            inputs=decoded(self.fields.inputs.values()),
            kept=", ".join(f"{x.place}.encode()" for x in state),
            outputs=", ".join(f"{x.place}.encode()" for x in self.fields.outputs.values()),
        )


def _encoded(value):
    if isinstance(value, str):
        return {"Text": value}
    value = value.tolist() if getattr(value, "dtype", None) == np.object_ else value
    if value is None or isinstance(value, list):
        return {"Absent": None} if value is None else {"Sequence": list(map(_encoded, value))}
    return {"Tensor": np.asarray(value)}


def serve(conversions, folder, name):
    """`name` is the program's own in the shared target folder. Overflow panics, as it does in a debug build."""
    served = [Served(conversion, folder / name, k) for k, conversion in enumerate(conversions)]
    modules = "".join(f'mod m{k} {{ include!("m{k}.rs"); }}\n' for k in range(len(served)))
    sources = {f"m{k}.rs": conversion.rust() for k, conversion in enumerate(conversions)}
    sources["main.rs"] = MAIN.replace("ARMS", "".join(model.arm() for model in served)) + modules
    sources["wire.rs"] = render("runner/wire.rs.j2", burn=BURN, backend="flex")
    write_project(folder, name, sources)
    write_files({folder / f"m{k}.bpk": conversion.weights() for k, conversion in enumerate(conversions)})
    cargo(folder, "build", "--config", f"profile.release.package.{name}.overflow-checks=true")
    shutil.copy(cache.folder() / "target/release" / name, folder / name)
    return served

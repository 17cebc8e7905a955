"""A saved policy as a file that runs without this package: raw observations in, greedy actions out."""

import io
import logging
import warnings
from collections.abc import Sequence
from contextlib import redirect_stderr
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import torch

from hpo_cli.errors import UsageError
from hpo_cli.inference.export_check import RunFile, check_export, generate_samples
from hpo_cli.inference.export_module import OUTPUT_NAME, ExportedPolicy, InputSpec, list_inputs
from hpo_cli.inference.policy import Policy


class Export(NamedTuple):
    """The content of an exported file, and its inputs in order."""

    content: bytes
    inputs: list[InputSpec]


def export_policy(policy: Policy, suffix: str) -> Export:
    """Export `policy` as a `.pt2` or `.onnx` file, reload it, and compare its actions with the policy's."""
    if policy.wrapped:
        raise UsageError(
            "This policy's observations depend on statistics that its environment or a wrapper keeps, which "
            "cannot go into the file. Use load_policy, or leave normalizing to agent.normalize_observations."
        )
    if suffix == ".onnx" and not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise UsageError('ONNX files need the onnx extra: pip install ".[onnx]" in a clone. Or write a .pt2.')
    layout, actor = policy.layout, policy.actor
    module = ExportedPolicy(layout, actor.create_greedy_module()).eval().requires_grad_(False)
    specs = list_inputs(layout, module.greedy)
    for logger_name in ("torch.onnx", "torch.fx.experimental.symbolic_shapes"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    try:
        # PyTorch warns of its own deprecations, and prints the whole graph when tracing fails.
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            samples = generate_samples(layout, actor, specs)
            program = _trace_module(module, samples[1].inputs)
            content = _serialize_onnx(program, specs) if suffix == ".onnx" else _serialize_pt2(program)
            run_file = _load_onnx(content, specs) if suffix == ".onnx" else _load_pt2(content)
            check_export(run_file, samples, layout, actor)
    except UsageError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"This network cannot be exported as {suffix} ({type(error).__name__}: {cause}). A module of your"
            " own must take a batch of any size, and not branch on its values. load_policy runs it as it is."
        ) from error
    return Export(content, specs)


def _trace_module(module: ExportedPolicy, inputs: Sequence[np.ndarray]) -> torch.export.ExportedProgram:
    # Two rows, since tracing specializes a batch of one. The .pt2 file stores them.
    examples, batch = tuple(torch.tensor(array[:2]) for array in inputs), torch.export.Dim("batch")
    program = torch.export.export(module, examples, dynamic_shapes=(tuple({0: batch} for _ in examples),))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds local paths
    return program


def _serialize_pt2(program: torch.export.ExportedProgram) -> bytes:
    file = io.BytesIO()
    torch.export.save(program, file)
    return file.getvalue()


def _serialize_onnx(program: torch.export.ExportedProgram, specs: Sequence[InputSpec]) -> bytes:
    from onnxscript import ir

    # onnxscript's optimizer removes additions of constants below 1e-8, such as a small mean.
    converted = torch.onnx.export(program, dynamo=True, verbose=False, optimize=False)
    assert converted is not None
    graph = converted.model.graph
    ir.passes.common.InlinePass()(converted.model)
    for value, spec in zip(graph.inputs, specs, strict=True):
        value.name = spec.name
    graph.outputs[0].name = OUTPUT_NAME
    ir.passes.common.NameFixPass()(converted.model)  # renames the internal values that now collide
    return converted.model_proto.SerializeToString()


def _load_pt2(content: bytes) -> RunFile:
    module = torch.export.load(io.BytesIO(content)).module()
    return lambda inputs: module(*map(torch.tensor, inputs)).numpy(force=True)


def _load_onnx(content: bytes, specs: Sequence[InputSpec]) -> RunFile:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    names = [spec.name for spec in specs]
    return lambda inputs: session.run([OUTPUT_NAME], dict(zip(names, inputs, strict=True)))[0]

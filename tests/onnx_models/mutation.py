"""Load and run mutated copies of small models, under limits on memory and time.

    PYTHONPATH=tests python -m onnx_models.mutation FIRST_SEED COUNT

Loading may only raise ModelError. Running may only raise ValueError or MemoryError. Each other
outcome is printed with its seed; a crash or a hang prints the seed's traceback and exits.
"""

import argparse
import collections
import faulthandler
import random
import resource
import signal
import sys
import threading
import traceback
import warnings

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

import qops
from onnx_models.samples import build_sample_models
from qops.errors import RunTerminatedError
from qops.onnx.model import OnnxGraph
from qops.onnx.registry import OPERATORS

MEMORY_LIMIT_BYTES, SEED_TIMEOUT_SECONDS = 2**30, 20
# A mutated Loop may be infinite, and must then stop when its run is terminated.
LOOP_TIMEOUT_SECONDS = 0.5
EDGE_INTEGERS = [0, 1, -1, 2, -2, 3, 4, 7, 8, 9, 64, 255, 2**16, 2**31 - 1, -(2**31), 2**32, 2**62]
EDGE_INTEGERS += [2**63 - 1, -(2**63)]
EDGE_FLOATS = [0.0, -1.0, 0.5, 3.0, 1e-45, 1e-20, 1e9, 3e38, np.inf, -np.inf, np.nan]
DTYPES = [np.float32, np.float16, np.uint8, np.int8, np.int32, np.int64, np.bool_, np.float64]


def list_graphs(graph):
    """Return `graph` and its subgraphs at every depth."""
    subgraphs = [x.g for node in graph.node for x in node.attribute if x.HasField("g")]
    return [graph, *(nested for subgraph in subgraphs for nested in list_graphs(subgraph))]


def choose_graph(rng, model):
    return rng.choice(list_graphs(model.graph))


def mutate_attribute(rng, model):
    node = rng.choice(choose_graph(rng, model).node)
    declarations = [
        *rng.choice(OPERATORS.get((node.domain, node.op_type)) or [None]).attributes.items()
    ]
    name, attribute = rng.choice(declarations)
    existing = next((a for a in node.attribute if a.name == name), AttributeProto())
    if attribute.value_type is list:
        value = (
            list(existing.ints) if existing.ints and rng.random() < 0.8 else [1] * rng.randint(1, 5)
        )
        value[rng.randrange(len(value))] = rng.choice(EDGE_INTEGERS)
    elif attribute.value_type is OnnxGraph:
        value = onnx.GraphProto.FromString(choose_graph(rng, model).SerializeToString())
    elif attribute.value_type is tuple:
        value = rng.choices(["Relu", "Tanh", "Affine", "Softplus", ""], k=rng.randint(1, 6))
    elif attribute.value_type is np.ndarray:
        value = numpy_helper.from_array(mutate_array(rng, numpy_helper.to_array(existing.t)))
    elif isinstance(attribute.allowed_values, tuple):
        value = rng.choice(attribute.allowed_values)
    else:
        value = rng.choice(EDGE_FLOATS if attribute.value_type is float else EDGE_INTEGERS)
    if existing.name:
        node.attribute.remove(existing)
    if rng.random() < 0.9:
        node.attribute.append(helper.make_attribute(name, value))


def mutate_array(rng, array):
    choice = rng.random()
    if choice < 0.1:
        return array.astype(rng.choice(DTYPES))
    if choice < 0.5:
        shape = list(array.shape)
        offset = rng.randint(0, len(shape))
        shape[offset : offset + rng.randint(0, 2)] = rng.choices(
            [0, 1, 1, 2, 3, 8], k=rng.randint(0, 2)
        )
        return np.resize(array, shape)
    array = array.copy()
    value = np.array(rng.choice(EDGE_FLOATS if array.dtype.kind == "f" else EDGE_INTEGERS))
    array.flat[rng.randrange(array.size) if rng.random() < 0.7 else slice(None)] = value.astype(
        array.dtype
    )
    return array


def mutate_initializer(rng, model):
    tensor = rng.choice(choose_graph(rng, model).initializer)
    array = mutate_array(rng, numpy_helper.to_array(tensor))
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def mutate_node_inputs(rng, model):
    graph = choose_graph(rng, model)
    index = rng.randrange(len(graph.node))
    names = ["", *(value.name for value in (*graph.input, *graph.initializer))]
    names += [name for node in graph.node[: index + 1] for name in node.output]
    if rng.random() < 0.2:  # a name from an enclosing, nested or sibling graph
        names = [name for node in choose_graph(rng, model).node for name in node.output]
    inputs = graph.node[index].input
    offset = rng.randint(0, len(inputs))
    inputs[offset : offset + (rng.random() < 0.9)] = [rng.choice(names)]


def mutate_operator(rng, model):
    node = rng.choice(choose_graph(rng, model).node)
    node.domain, node.op_type = rng.choice(sorted(OPERATORS))
    declared_attributes = OPERATORS[node.domain, node.op_type][0].attributes
    for attribute in [a for a in node.attribute if a.name not in declared_attributes]:
        node.attribute.remove(attribute)


def mutate_outputs(rng, model):
    node = rng.choice(choose_graph(rng, model).node)
    if rng.random() < 0.2:
        node.output.insert(rng.randint(0, 1), rng.choice(["", "extra"]))
    else:
        model.graph.output.add(name=rng.choice(node.output))


def mutate_subgraph_signature(rng, model):
    """Remove, repeat or rename an input or output of a subgraph, or change its declared shape."""
    graph = rng.choice(list_graphs(model.graph)[1:])
    values = rng.choice([graph.input, graph.output])
    value, choice = rng.choice(values), rng.random()
    if choice < 0.15:
        values.remove(value)
    elif choice < 0.3:
        values.append(value)
    elif choice < 0.7:
        node = rng.choice(choose_graph(rng, model).node)
        value.name = rng.choice([*node.input, *node.output])
    else:
        value.type.tensor_type.shape.dim.add(dim_value=rng.choice(EDGE_INTEGERS))


def convert_initializer_to_input(rng, model):
    tensor = model.graph.initializer.pop(rng.randrange(len(model.graph.initializer)))
    model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, None))
    return {tensor.name: numpy_helper.to_array(tensor)}


def mutate_opset(rng, model):
    model.opset_import[0].version = rng.randint(6, 30)


MUTATIONS = [mutate_attribute] * 4 + [mutate_initializer] * 6 + [mutate_node_inputs] * 2
MUTATIONS += [mutate_operator, mutate_outputs, mutate_opset, convert_initializer_to_input]
MUTATIONS += [mutate_subgraph_signature] * 3


def mutate_model(rng, model, feed):
    """Return the bytes of a mutated copy of `model`, and a feed for that copy."""
    mutated_model, feed = onnx.ModelProto(), dict(feed)
    mutated_model.CopyFrom(model)
    if rng.random() < 0.2:
        data = bytearray(mutated_model.SerializeToString())
        for _ in range(rng.randint(1, 3)):
            offset = rng.randrange(-2000, 2000) % len(data)  # not the middle of a large weight
            data[offset : offset + rng.choice([1] * 8 + [0, 5])] = rng.randbytes(1)
        return bytes(data), feed
    mutation_count = rng.choice([1, 1, 2, 3])
    while mutation_count:
        try:
            if feed and rng.random() < 0.1:
                name = rng.choice(sorted(feed))
                feed[name] = mutate_array(rng, feed[name])
                for value in mutated_model.graph.input:
                    value.type.tensor_type.ClearField("shape")
            else:
                feed |= rng.choice(MUTATIONS)(rng, mutated_model) or {}
            mutation_count -= 1
        except (IndexError, ValueError, TypeError, AttributeError):
            continue  # the mutation does not apply to this model
    return mutated_model.SerializeToString(), feed


def run_session(session, feed, has_loop):
    if not has_loop:
        return session.run(None, feed)
    options = qops.RunOptions()
    timer = threading.Timer(LOOP_TIMEOUT_SECONDS, setattr, (options, "terminate", True))
    timer.start()
    try:
        return session.run(None, feed, options)
    finally:
        timer.cancel()


def run_seed(seed, samples):
    rng = random.Random(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        data, feed = mutate_model(rng, *rng.choice(samples))
    qops.set_isa(rng.choice(qops.available_isas()))
    options, mode = (
        qops.SessionOptions(),
        rng.choice(["", "", "", "unfused", "per_token", "quantize"]),
    )
    if mode == "unfused":
        options.graph_optimization_level = qops.GraphOptimizationLevel.ORT_DISABLE_ALL
    modes = {name: mode == name for name in ("per_token", "quantize")}
    try:
        session = qops.InferenceSession(data, options, threads=1, **modes)
    except qops.ModelError:
        return "rejected"
    inputs = session.get_inputs()
    if any(x.name not in feed for x in inputs):
        return "loaded"
    try:
        results = run_session(session, {x.name: feed[x.name] for x in inputs}, b"Loop" in data)
    except RunTerminatedError:
        return "terminated"
    except (ValueError, MemoryError):
        return "failed to run"
    except TypeError as error:
        if not str(error).startswith("input "):  # every type but a feed's is checked at load
            raise
        return "failed to run"
    declared_types = [x.type for x in session.get_outputs()]
    assert [f"tensor({x.dtype})".replace("float32", "float") for x in results] == declared_types
    return "ran"


def limit_address_space():
    """Allow MEMORY_LIMIT_BYTES beyond the current mappings, which are large under a sanitizer."""
    with open("/proc/self/statm") as statm:
        limit = int(statm.read().split()[0]) * resource.getpagesize() + MEMORY_LIMIT_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--verbose", action="store_true", help="print each seed before it runs")
    arguments = parser.parse_args()
    samples, outcomes = build_sample_models(), collections.Counter()
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    warnings.simplefilter("error")
    limit_address_space()
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
        if arguments.verbose:
            print("seed", seed, flush=True)
        signal.setitimer(signal.ITIMER_PROF, SEED_TIMEOUT_SECONDS)  # CPU time, not wall time
        try:
            outcomes[run_seed(seed, samples)] += 1
        except Exception:
            outcomes["FAILURE"] += 1
            print(f"FAILURE at seed {seed}: {traceback.format_exc(-2)}", flush=True)
    print(dict(outcomes))
    sys.exit(outcomes["FAILURE"] > 0)


if __name__ == "__main__":
    main()

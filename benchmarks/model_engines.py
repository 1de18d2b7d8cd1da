"""Load a model in each engine. A loader returns a function from a feed to the first output.

Each loader imports its own engine, so that process_probe.py can measure one engine in isolation.
"""

import os
import sys

# Disable the telemetry of ONNX Runtime and OpenVINO.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None

ENGINE_TITLES = {
    "qops": "qops",
    "torch": "torch",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "xnnpack": "XNNPACK",
}


def cap_isa(isa):
    """Limit qops and OpenVINO to the instruction set `isa`, for models loaded after this call."""
    import qops

    qops.set_isa(isa)
    os.environ["ONEDNN_MAX_CPU_ISA"] = isa.upper()


def load_qops(path, example_feed, thread_count, **session_options):
    import qops

    session = qops.InferenceSession(path, threads=thread_count, **session_options)
    return lambda feed: session.run(None, feed)[0]


def create_onnxruntime_session(model, thread_count=0, exact_sums=False):
    """`thread_count` 0 selects the default. Without `exact_sums`, int8 sums saturate on AVX2."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = thread_count, 3
    if exact_sums:
        options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def load_onnxruntime(path, example_feed, thread_count, exact_sums=False):
    session = create_onnxruntime_session(path, thread_count, exact_sums)
    return lambda feed: session.run(None, feed)[0]


def load_openvino(path, example_feed, thread_count, force_float32=False):
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: array.shape for name, array in example_feed.items()})
    properties = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": thread_count}
    if force_float32:
        properties["INFERENCE_PRECISION_HINT"] = "f32"
    request = core.compile_model(model, "CPU", properties).create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True)[0]


def load_xnnpack(path, example_feed, thread_count):
    """The result always runs `example_feed`, which is converted to NHWC outside the timed call."""
    from ai_edge_litert.interpreter import Interpreter

    import litert_model

    (images,) = example_feed.values()
    flatbuffer = litert_model.convert_model(path, images.shape)
    interpreter = Interpreter(model_content=flatbuffer, num_threads=thread_count)
    interpreter.allocate_tensors()
    nhwc_images = images.transpose(0, 2, 3, 1).copy()
    output_details = interpreter.get_output_details()[0]

    def run_model(feed):
        interpreter.set_tensor(0, nhwc_images)
        interpreter.invoke()
        return interpreter.get_tensor(output_details["index"])

    return run_model


LOADERS = {
    "qops": load_qops,
    "onnxruntime": load_onnxruntime,
    "openvino": load_openvino,
    "xnnpack": load_xnnpack,
}

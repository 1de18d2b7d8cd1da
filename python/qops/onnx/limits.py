"""Resource limits, which make an invalid or oversized model fail early.

docs/onnx.md lists them.
"""

OLDEST_OPSET = 7
NEWEST_OPSET = 29
MAX_FILE_BYTES = 2**31 - 1  # protobuf's own limit; external data does not count
MAX_RANK = 8
MAX_TENSOR_ELEMENTS = 2**40
MAX_NODES = 200_000  # after functions are inlined, and with the nodes of subgraphs
MAX_SUBGRAPH_DEPTH = 24
MAX_FUNCTION_DEPTH = 32
MAX_WINDOW_EXTENT = 2**20  # any kernel extent, stride, dilation or padding

# Each DequantizeLinear of a constant may become a float32 copy. These copies may total
# BASE_DEQUANTIZED_BYTES, plus DEQUANTIZED_BYTES_PER_STORED_BYTE for each byte of stored constants.
BASE_DEQUANTIZED_BYTES = 2**31
DEQUANTIZED_BYTES_PER_STORED_BYTE = 64

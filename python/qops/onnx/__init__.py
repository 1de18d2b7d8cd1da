"""The importer: reads an ONNX file, validates it, and lowers it to a graph of native nodes.

- `Source` (source.py) supplies the bytes of the file and of its external data.
- `Model` and `OnnxNode` (model.py) hold the parsed file as plain Python objects.
- `OperatorDefinition` (registry.py) declares one ONNX operator's opsets, input types, attributes
  and lowering function. `@lowers` registers it; operators/ has one module for each family.
- `LoweringContext` (context.py) is a lowering function's view of one node, and emits native nodes.
- `GraphBuilder` (builder.py) accumulates the native graph and folds constants.
- `lower_model` (lowering.py) lowers every node, and reports all unsupported ones in one error.
"""

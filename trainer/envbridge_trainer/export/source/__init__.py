"""A policy as source code with its weights, for games that have no model runtime.

`lowering` turns the verified ONNX graph into a `Program` of loops. `c`, `csharp`, `javascript` and
`gdscript` print it, the first three through `listing`.
"""

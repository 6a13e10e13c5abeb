# What export_model.py needs. It stays apart from the optimizers, so that none of them finds PyTorch.
name: onnxopt-exporter
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu
  - transformers
  - onnx
  - onnxscript

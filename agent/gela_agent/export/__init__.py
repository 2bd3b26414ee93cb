"""Writing an aerial policy as one ONNX graph, which `gela_envs.aerial.exported` flies."""

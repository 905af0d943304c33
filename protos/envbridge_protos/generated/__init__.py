"""Made by protos/generate.py from the .proto files. Do not edit."""

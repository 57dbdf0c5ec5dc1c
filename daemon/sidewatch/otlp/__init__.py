"""The wire: receiving, decoding, editing and sending OTLP traces.

A request comes in through `grpc_receiver` or `http_receiver`, and passes `gate`. `decoding` makes
valid, masked protobuf of it, and `reader` makes spans of that.
"""

"""The wire: receiving, decoding, editing and sending OTLP traces."""

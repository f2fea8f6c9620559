"""Kafka's clients. These tests also pass with `--server kafka`, unless marked `ringmq_only`."""

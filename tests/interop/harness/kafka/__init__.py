"""Kafka's stock clients, Apache Kafka itself, and a small probe of its protocol."""

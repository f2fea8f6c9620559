"""Starts servers and stock clients for the tests in suite/."""

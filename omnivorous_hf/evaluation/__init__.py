"""Retrieval, alignment and fidelity of a student beside its teacher, and the report."""

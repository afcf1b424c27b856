"""Wraps any `Policy` in one torch module with the exact ML-Agents contract."""

from bridge.builder.module import ContractModule

__all__ = ["ContractModule"]

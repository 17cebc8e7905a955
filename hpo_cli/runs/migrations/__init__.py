"""Migrations from format 1 to format 2, applied in memory at load time. No other code reads old layouts.

Format 1 has two schemas: that of hpo 0.2.1, and that of 0.3.0, which added keys to it.
"""

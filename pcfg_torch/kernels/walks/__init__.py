"""Best trees and samples of CKY charts, found by walking down a filled chart.

A path's entries are `ranked(parsing, k)`, `drawn(parsing, tables, k, seed)` and `max_product(a, b)`.
"""

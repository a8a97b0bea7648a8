"""What bioauth's other packages may use of the SDK. Apps must not: it changes without notice.

The other packages import only `bioauth` and this tier, which `make lint` enforces.
"""

"""The optional validating webhook. It only brings a refusal forward to `kubectl apply`.

It fails open, and the controller checks everything again, so nothing depends on it.
"""

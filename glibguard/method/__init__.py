"""The method: from a draft to a verdict. It knows no torch, back end or framework, and does no I/O."""

"""The paper's claims, the evidence for each, and the rules that turn evidence into a verdict."""
